//! Kubernetes quantities, such as `100Gi`, `1.5T` and `12e9`, as whole bytes.
//!
//! The arithmetic is done on the decimal digits, so it is exact at any length. As in Kubernetes,
//! a fraction of a byte rounds away from zero, and a magnitude beyond 2^63 - 1 becomes that.

use crate::text::{clip, printable};

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 6] = ["k", "M", "G", "T", "P", "E"];
const FRACTIONAL: [&str; 3] = ["m", "u", "n"];

/// Why a text is no quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    /// The text does not start with a number.
    #[error("\"{0}\" is not a size: write a number and a unit, such as 100Gi")]
    NoNumber(String),
    /// What follows the number is neither a unit nor an exponent.
    #[error("\"{0}\" is not a unit: use Ki, Mi, Gi, Ti, Pi, Ei, k, M, G, T, P or E")]
    UnknownUnit(String),
}

/// What a suffix multiplies by.
enum Scale {
    PowerOf1024(usize),
    PowerOf10(i64),
}

impl Scale {
    fn of(suffix: &str) -> Option<Self> {
        let rank = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|at| at + 1);
        if suffix.is_empty() {
            Some(Self::PowerOf10(0))
        } else if let Some(rank) = rank(&BINARY) {
            Some(Self::PowerOf1024(rank))
        } else if let Some(rank) = rank(&DECIMAL) {
            Some(Self::PowerOf10(3 * rank as i64))
        } else if let Some(rank) = rank(&FRACTIONAL) {
            Some(Self::PowerOf10(-3 * rank as i64))
        } else {
            suffix.strip_prefix(['e', 'E'])?.parse().ok().map(Self::PowerOf10)
        }
    }
}

/// The bytes that `text` stands for.
///
/// Kubernetes reads a unit with no number, such as `Gi`, as zero, and stores it as `0`. Here it is
/// an error, as it can only come from a slip of the hand.
pub fn parse(text: &str) -> Result<i64, QuantityError> {
    let quoted = |text| printable(&clip(text, 64)).into_owned();
    let (whole, rest) = leading_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
    if whole.is_empty() && fraction.is_empty() {
        return Err(QuantityError::NoNumber(quoted(text)));
    }
    let scale = Scale::of(suffix).ok_or_else(|| QuantityError::UnknownUnit(quoted(suffix)))?;

    // Least significant first, so that a carry can be pushed.
    let mut digits: Vec<u8> =
        whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
    let mut exponent = -(fraction.len() as i64);
    match scale {
        Scale::PowerOf1024(power) => multiply(&mut digits, 1 << (10 * power)),
        Scale::PowerOf10(power) => exponent = exponent.saturating_add(power),
    }
    let magnitude = round_up(&digits, exponent);
    Ok(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// `factor` is at most 2^60, so ten times it fits.
fn multiply(digits: &mut Vec<u8>, factor: u64) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += u64::from(*digit) * factor;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
}

/// `digits` times 10 to the `exponent`, rounded up and saturated.
fn round_up(digits: &[u8], exponent: i64) -> i64 {
    let places = exponent.min(0).unsigned_abs().min(digits.len() as u64);
    let (fraction, whole) = digits.split_at(places as usize);
    let append = |sum: i64, digit: &u8| sum.saturating_mul(10).saturating_add(i64::from(*digit));
    let zeros = exponent.clamp(0, 19) as u32;
    let value = whole.iter().rev().fold(0, append).saturating_mul(10_i64.saturating_pow(zeros));
    value.saturating_add(i64::from(fraction.iter().any(|digit| *digit != 0)))
}

/// `bytes` in a few characters, for people: `100Gi`, `500G`, `931.5Gi`.
///
/// The result is a quantity. It is exact unless it has a decimal point.
pub fn format(bytes: i64) -> String {
    let sign = if bytes < 0 { "-" } else { "" };
    let size = bytes.unsigned_abs();
    let largest_unit = |base: u64, names: [&'static str; 6]| {
        let power = size.checked_ilog(base).filter(|power| *power > 0)?;
        Some((base.pow(power), names[power as usize - 1]))
    };
    let binary = largest_unit(1024, BINARY);
    let mut units = binary.into_iter().chain(largest_unit(1000, DECIMAL));
    match (units.find(|(unit, _)| size.is_multiple_of(*unit)), binary) {
        (Some((unit, name)), _) => format!("{sign}{}{name}", size / unit),
        (None, Some((unit, name))) => format!("{sign}{:.1}{name}", size as f64 / unit as f64),
        (None, None) => bytes.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_notation_gives_its_bytes() {
        let cases = [
            ("0", 0),
            ("-0", 0),
            ("007", 7),
            ("+1Ki", 1024),
            ("1.5Gi", 3 << 29),
            (".5Mi", 1 << 19),
            ("1.Ti", 1 << 40),
            ("2Pi", 1 << 51),
            ("1Ei", 1 << 60),
            ("1k", 1000),
            ("129M", 129_000_000),
            ("1.25G", 1_250_000_000),
            ("1T", 10_i64.pow(12)),
            ("1P", 10_i64.pow(15)),
            ("1E", 10_i64.pow(18)),
            ("1E3", 1000),
            ("12e+2", 1200),
            ("1200e-2", 12),
            ("2000m", 2),
            ("3000000u", 3),
            ("4000000000n", 4),
            ("-2Ki", -2048),
            ("9007199254740993", (1 << 53) + 1),
        ];
        for (text, bytes) in cases {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn fractions_round_away_from_zero_and_huge_values_saturate() {
        let cases = [
            ("1m", 1),
            ("-1m", -1),
            ("0.1Ki", 103),
            ("1.1Gi", 1_181_116_007),
            ("1181116006400m", 1_181_116_007),
            ("1.000000000000000000000000000000000000000000001", 2),
            ("1e-9223372036854775808", 1),
            ("0e999", 0),
            ("0.000000000000000000000000000001e30", 1),
            ("9223372036854775806", i64::MAX - 1),
            ("9223372036854775807.5", i64::MAX),
            ("8Ei", i64::MAX),
            ("-9Ei", -i64::MAX),
            ("10E", i64::MAX),
            ("1e9223372036854775807", i64::MAX),
        ];
        for (text, bytes) in cases {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn an_error_names_what_is_wrong() {
        for text in ["", "Gi", ".", "-", "--1", " 1", "e3", "\u{661}"] {
            assert_eq!(parse(text), Err(QuantityError::NoNumber(text.into())));
        }
        for unit in
            ["GB", "gi", "K", "ki", " Gi", "e", "e1.5", "Ki3", ".2", "e99999999999999999999"]
        {
            assert_eq!(parse(&format!("1.0{unit}")), Err(QuantityError::UnknownUnit(unit.into())));
        }
    }

    #[test]
    fn sizes_are_written_short() {
        let cases = [
            (0, "0"),
            (999, "999"),
            (1000, "1k"),
            (1023, "1023"),
            (100 << 30, "100Gi"),
            ((100 << 30) + 1, "100.0Gi"),
            (500_000_000_000, "500G"),
            (1_000_204_886_016, "931.5Gi"),
            (-(3 << 39), "-1.5Ti"),
            (i64::MIN, "-8Ei"),
        ];
        for (bytes, text) in cases {
            assert_eq!(format(bytes), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_bytes_or_a_printable_error(text in ".*|[-+.0-9eEKMGimk]{0,30}") {
            match parse(&text) {
                Ok(bytes) => prop_assert_eq!(parse(&bytes.to_string()), Ok(bytes)),
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }

        #[test]
        fn parsing_agrees_with_wide_integers(whole: u16, millionths in 0..1_000_000_u128, at in 0..6_usize) {
            for (base, unit) in [(1024_u128, BINARY[at]), (1000, DECIMAL[at])] {
                let scaled = (u128::from(whole) * 1_000_000 + millionths) * base.pow(at as u32 + 1);
                let bytes = i64::try_from(scaled.div_ceil(1_000_000)).unwrap_or(i64::MAX);
                prop_assert_eq!(parse(&format!("{whole}.{millionths:06}{unit}")), Ok(bytes));
            }
        }

        #[test]
        fn a_written_size_reads_back_within_its_precision(bits: i64, shift in 1..64_u32) {
            let bytes = bits >> shift;
            let text = format(bytes);
            let slack = if text.contains('.') { bytes.unsigned_abs() / 19 } else { 0 };
            prop_assert!(parse(&text).unwrap().abs_diff(bytes) <= slack, "{}", text);
        }
    }
}
