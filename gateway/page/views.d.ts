// What `gateway/src/page` answers. Messages of the API are in protobuf's JSON mapping, where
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
  workloadKind?: string;
}

export interface Workload {
  kind: string;
  namespace: string;
  name: string;
}

export interface Finding {
  id: string;
  parentId: string;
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
  relatedCount: number;
  workload?: Workload;
  owner?: Workload;
  ignored: boolean;
  ignoreError: string;
  openTime?: string;
  clearTime?: string;
}

export interface Group {
  parent: Finding;
  findingCount: number;
  criticalCount: number;
  examples: Finding[];
}

export interface History {
  cleared: Finding[];
  clearedCount: number;
  groups: Group[];
  startTime: string;
  interruptions: { startTime: string; endTime?: string }[];
}

export interface Recent extends Answer {
  history?: History;
  time: string;
}

export interface Gap {
  kind: string;
  consequence: string;
  notServed: boolean;
}

export interface Verdict extends Answer {
  findings: Finding[];
  findingCount: number;
  parents: Finding[];
  gaps: Gap[];
  time: string;
}

export interface Findings extends Verdict {
  nextPageToken: string;
  groups: Group[];
  criticalCount: number;
  ignoredCount: number;
  otherSeverityCount: number;
  namespaceUnseen: boolean;
}

export interface Marks extends Answer {
  nodes: string[];
  aliveNodes: string[];
  namespaces: string[];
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
  replicas: Replica[];
  replicaCount: number;
  history?: History;
}

export interface Replica {
  subject: Subject;
  status: string;
  ready: boolean;
  verdict: Enum;
  reason: Enum;
  severity: Enum;
  verdictReason: string;
}

export interface PodPlan {
  pod: { namespace: string; name: string };
  outcome: Enum;
  message: string;
  notes: string[];
}

export interface Plan extends Answer {
  verdict: Enum;
  summary: string;
  pods: PodPlan[];
  podCount: number;
  notes: string[];
  notJudged: string;
  doubts: string[];
  gaps: Gap[];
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
    falseProof: string;
    proof?: { source: Enum; user: string; time: string; voidReason: string };
    history: { step: Enum; time: string }[];
  };
}

export interface Failures extends Answer {
  failures: Failure[];
  total: number;
  failedNodes: string[];
  haltedNodes: string[];
}

export interface Matches extends Answer {
  matches: Subject[];
  matchCount: number;
}
