-- `owner` is the partition key, "<tenant>/<user>", or '' for a record without an owner.
-- `record` is the whole record as JSON; the columns beside it are for finding it.

CREATE TABLE audit (
    seq INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    record TEXT NOT NULL,
    -- What Cedar was asked. It holds users' text, and can be erased while the record stays.
    requests TEXT
) STRICT;

CREATE TABLE subjects (
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    priority TEXT,
    labels TEXT NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (owner, kind, number)
) STRICT;
-- A list reads what policies can see from this index alone.
CREATE INDEX subject_facts ON subjects (owner, kind, number, status, priority, labels);

CREATE TABLE subject_numbers (
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (owner, kind)
) STRICT, WITHOUT ROWID;

CREATE TABLE idempotency (
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    -- 0 for a call; a batch's items count from 1.
    item INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (owner, key, item)
) STRICT;

CREATE TABLE interactions (
    id TEXT PRIMARY KEY,
    -- Null without an owner; '' for an owner without a tenant.
    tenant TEXT,
    status TEXT NOT NULL,
    workflow_id TEXT,
    -- For a held call, which call it is, until its approval is used.
    call TEXT,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX interactions_by_tenant ON interactions (tenant, status);
CREATE INDEX interactions_by_workflow ON interactions (workflow_id) WHERE workflow_id IS NOT NULL;
CREATE INDEX interactions_by_call ON interactions (call) WHERE call IS NOT NULL;

CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX grants_by_owner ON grants (owner);

CREATE TABLE workflows (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX workflows_by_owner ON workflows (owner);

CREATE TABLE plans (
    workflow_id TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE decisions (
    workflow_id TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX decisions_by_workflow ON decisions (workflow_id);

CREATE TABLE checkpoints (
    run_id TEXT PRIMARY KEY,
    workflow_id TEXT NOT NULL,
    record TEXT NOT NULL,
    output TEXT
) STRICT;
CREATE INDEX checkpoints_by_workflow ON checkpoints (workflow_id);

CREATE TABLE events (
    run_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run_id, seq)
) STRICT;

-- Who may run a workflow, or be the daemon. A holder whose row is gone or changed stops.
CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    token TEXT NOT NULL,
    until INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE logs (
    time INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE spend (
    time INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    usd REAL NOT NULL
) STRICT;
CREATE INDEX spend_by_time ON spend (time);

-- Dispatched in the order of `position`.
CREATE TABLE queue (
    position INTEGER PRIMARY KEY,
    subject_id TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
) STRICT;

-- One row: the daemon's settings and state.
CREATE TABLE daemon (
    one INTEGER PRIMARY KEY CHECK (one = 1),
    record TEXT NOT NULL
) STRICT;

-- Short bounded lists: an agent's memory, a channel's messages, budget breaches.
CREATE TABLE journals (
    name TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX journals_by_name ON journals (name);
