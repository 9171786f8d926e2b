//! `docs/api.md`.

use expect_test::expect_file;
use moorage_proto::catalog;
use moorage_runtime::access::table::{self, Need};
use prost_reflect::FileDescriptor;

use super::{NOTICE, cell};

const PREFACE: &str = "\
The gateway answers every call. Each service's heading links to its definition, which has a comment
on every field; `grpcurl -plaintext 127.0.0.1:7470 describe NAME` prints the same. *Role* is what
a caller of a [secured port](security.md#permissions) needs. Errors carry a `google.rpc.ErrorInfo` with
one of [these reasons](../proto/moorage/meta/v1/meta.proto).
";

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let places = &file.file_descriptor_proto().source_code_info.as_ref().unwrap().location;
    cell(places.iter().find(|place| place.path == path).unwrap().leading_comments())
}

#[test]
fn the_manual_lists_every_call() {
    let mut page = format!("# API\n\n{NOTICE}\n\n{PREFACE}");
    for service in catalog::pool().services() {
        let (name, file) = (service.full_name(), service.parent_file());
        page += &format!("\n## [{name}](../proto/{})\n\n", file.name());
        page += &comment(&file, service.path());
        page += "\n\n| Call | Role | What it does |\n| --- | --- | --- |\n";
        for method in service.methods() {
            let role = match table::rule(&format!("/{name}/{}", method.name())).unwrap().need {
                Need::Right(right) => format!("`{}`", right.role()),
                Need::Objects => "Permissions on the objects".into(),
                Need::Identity | Need::Nothing => "None".into(),
            };
            let stream = if method.is_server_streaming() { " (stream)" } else { "" };
            let what = comment(&file, method.path());
            page += &format!("| `{}`{stream} | {role} | {what} |\n", method.name());
        }
    }
    expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/api.md")].assert_eq(&page);
}
