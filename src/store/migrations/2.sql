-- What policies could read of a subject that is not in `subjects`, when it was last seen: one that
-- was deleted, or that a backend keeps. A policy that hid it goes on hiding its workflows.
CREATE TABLE last_seen_subjects (
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    facts TEXT NOT NULL,
    PRIMARY KEY (owner, id)
) STRICT, WITHOUT ROWID;

-- Format 1 kept those facts only in the audit trail. The latest request about each subject counts.
REPLACE INTO last_seen_subjects (owner, id, facts)
SELECT owner, id, facts FROM (
    SELECT workflows.owner, workflows.record ->> 'subject_id' AS id FROM workflows
    UNION
    SELECT coalesce(replace(replace(tenant, '%', '%25'), '/', '%2F') || '/'
                    || replace(replace(record ->> '$.actor.user_id', '%', '%25'), '/', '%2F'), ''),
           coalesce(record ->> 'task_id', record ->> '$.arguments.id')
    FROM interactions
) JOIN (
    SELECT asked.value ->> '$.question.resource.id' AS resource, asked.value -> '$.question.resource' AS facts, max(seq)
    FROM audit, json_each(audit.requests) AS asked
    WHERE asked.value ->> '$.question.resource.type' = 'Subject' AND asked.value ->> '$.question.action' = 'animus.subject.get'
    GROUP BY resource
) ON resource = iif(owner = '', '', owner || '/') || replace(replace(id, '%', '%25'), '/', '%2F');

-- The number that the gateway gave the record. A row that was copied or renumbered has another `seq`.
ALTER TABLE audit ADD COLUMN issued INTEGER;
-- The process that has yet to fill in the outcome. Null once the record is final.
ALTER TABLE audit ADD COLUMN writer TEXT;

-- The hash chain. A link seals one final record, or holds a note. No link is ever removed.
CREATE TABLE audit_chain (
    position INTEGER PRIMARY KEY,
    -- Covers the hash before it, the position and the next four columns.
    hash BLOB NOT NULL,
    seq INTEGER,
    record_digest BLOB,
    requests_digest BLOB,
    note TEXT,
    -- A salt is erased with its text, so that the digest cannot confirm a guess.
    record_salt BLOB,
    requests_salt BLOB,
    -- The position of the note that says so.
    erased_by INTEGER
) STRICT;
CREATE UNIQUE INDEX audit_by_seq ON audit_chain (seq);

-- The index by tenant and by user, filled as records are sealed. A key is a short hash of the id.
CREATE TABLE audit_index (
    key INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (key, seq)
) STRICT, WITHOUT ROWID;

-- The records that were not final when a later one was sealed.
CREATE TABLE audit_passed_over (seq INTEGER PRIMARY KEY) STRICT;

-- The index by time: the range of times in each block of 1,024 sequence numbers.
CREATE TABLE audit_times (
    block INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL
) STRICT;

-- Each rule set that has decided a call. Its record names its texts, which rule sets share.
CREATE TABLE rule_sets (hash TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;
CREATE TABLE rule_texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- A rule set is in force until the next of its scope. `position` is that of its note in the chain.
CREATE TABLE rule_periods (
    position INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    since INTEGER NOT NULL,
    hash TEXT NOT NULL
) STRICT;
CREATE INDEX rule_periods_by_time ON rule_periods (scope, since, position, hash);

-- MCP sessions over HTTP, so that one begun at one server goes on at another. `id` is a hash of the
-- session's id and of who opened it.
CREATE TABLE sessions (id TEXT PRIMARY KEY, owner TEXT NOT NULL, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX sessions_by_time ON sessions (until);

-- For the other servers: a session has ended, or its client has cancelled this request.
CREATE TABLE session_signals (
    number INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    session TEXT NOT NULL,
    request TEXT
) STRICT;

-- Stored credentials and the gateway's signing keys, encrypted. `id` is a hash of the next two.
CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    -- `account:`, `tenant:` and an id; or `operator`; or `gateway` for a signing key.
    owner TEXT NOT NULL,
    -- The upstream, or which signing key it is.
    name TEXT NOT NULL,
    key_id TEXT NOT NULL,
    sealed BLOB NOT NULL,
    time INTEGER NOT NULL
) STRICT;
CREATE INDEX credentials_by_owner ON credentials (owner);
CREATE INDEX credentials_by_key ON credentials (key_id);

-- What each conversation's earlier calls have left in it. `name` is `default`, or `id:` or
-- `workflow:` and an id. `last_call` may lag by a small part of `history.idle`.
CREATE TABLE conversations (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    last_call INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (owner, name)
) STRICT, WITHOUT ROWID;

-- Each counter's total in its latest window, in ten-thousandths. `owner` is an account's key, or a
-- tenant's, which has no `/`. `conversation` is empty unless the counter is for each conversation.
CREATE TABLE tallies (
    owner TEXT NOT NULL,
    conversation TEXT NOT NULL,
    counter TEXT NOT NULL,
    total INTEGER NOT NULL,
    until INTEGER,
    PRIMARY KEY (owner, conversation, counter)
) STRICT, WITHOUT ROWID;

-- The destinations that each account's holder has said are known.
CREATE TABLE destinations (
    owner TEXT NOT NULL,
    address TEXT NOT NULL,
    time INTEGER NOT NULL,
    -- A hash of the address, which may be too long for an index.
    id TEXT NOT NULL,
    PRIMARY KEY (owner, id)
) STRICT;

-- Each interaction under its owner and each of its responders, so that an inbox does not read the
-- whole tenant's. `pending_until` is null once it has been answered or withdrawn.
CREATE TABLE inboxes (
    account TEXT NOT NULL,
    id TEXT NOT NULL,
    is_owner INTEGER NOT NULL,
    pending_until INTEGER,
    PRIMARY KEY (account, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX inboxes_pending ON inboxes (account, id, pending_until) WHERE pending_until IS NOT NULL;
CREATE INDEX inboxes_by_id ON inboxes (id);

-- The accounts and tenants that are blocked, each by a hash.
CREATE TABLE blocks (id TEXT PRIMARY KEY, time INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- Who is signed in to the console. `id` is a hash of the cookie.
CREATE TABLE sign_ins (id TEXT PRIMARY KEY, owner TEXT NOT NULL, until INTEGER NOT NULL, record TEXT NOT NULL) STRICT;
CREATE INDEX sign_ins_by_time ON sign_ins (until);

-- Webhook messages that no receiver has acknowledged. `webhook` is a hash of the URL.
CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    webhook TEXT NOT NULL,
    time INTEGER NOT NULL,
    due INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX deliveries_by_time ON deliveries (webhook, due);

INSERT INTO inboxes (account, id, is_owner, pending_until)
SELECT replace(replace(tenant, '%', '%25'), '/', '%2F') || '/' || replace(replace(person.value, '%', '%25'), '/', '%2F'),
       interactions.id,
       person.value = record ->> '$.actor.user_id',
       iif(status = 'pending', coalesce(unixepoch(record ->> 'expires_at') * 1000 + 1000, 9223372036854775807), NULL)
FROM interactions,
     json_each(json_insert(record -> 'eligible_responder_user_ids', '$[#]', record ->> '$.actor.user_id')) AS person
WHERE tenant IS NOT NULL
ON CONFLICT DO NOTHING;
