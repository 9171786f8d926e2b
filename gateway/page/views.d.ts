// What `gateway/src/page/views.rs` answers. Messages of the API are in protobuf's JSON mapping, where
// an enum value that is newer than the gateway is a number.

export type Enum = string | number;

export interface Staleness {
  since: string;
  age: string;
  cause: string;
}

export interface Answer {
  stale?: Staleness | null;
}

export interface Tile {
  name: string;
  zone: string;
  health: "ready" | "unready" | "gone" | "unknown";
  volumes: number;
  slots?: [used: number, allowed: number];
}

export interface Nodes extends Answer {
  nodes: Tile[];
  source: string;
  frozenAt: string | null;
}

export interface Subject {
  kind: Enum;
  namespace: string;
  name: string;
}

export interface Finding {
  reason: Enum;
  severity: Enum;
  subject: Subject;
  related: Subject[];
  message: string;
  since?: string;
  remaining?: string;
  outlookMessage: string;
  nextStep: string;
  command: string;
}

export interface Gap {
  kind: string;
  consequence: string;
  notServed: boolean;
}

export interface Verdict extends Answer {
  findings: Finding[];
  gaps: Gap[];
  time: string;
}

export interface Findings extends Verdict {
  nextPageToken: string;
  counts: { total: number; critical: number };
  nodes: string[];
}

export interface Chain {
  pod: string;
  claim: string;
  persistentVolume: string;
  volume: string;
  volumeAttachment: string;
  node: string;
  state?: Enum;
  error?: { detach: boolean; message: string };
}

export interface Why extends Verdict {
  facts: string[];
  verdict: Enum;
  verdictReasons: string[];
  chains: Chain[];
  chainCount: number;
}

export interface Failure {
  node: string;
  phase: Enum;
  cause: Enum;
  since: string;
  failTime?: string;
  endTime?: string;
  claims: unknown[];
  failover?: {
    step: Enum;
    message: string;
    proof?: { source: Enum; user: string; time: string; voidReason: string };
    history: { step: Enum; time: string }[];
  };
}

export interface Failures extends Answer {
  failures: Failure[];
  total: number;
  failedNodes: string[];
}

export interface Matches extends Answer {
  matches: Subject[];
  matchCount: number;
}
