-- The tool of a held call, so that calls of other tools need not look for their holds.
ALTER TABLE interactions ADD COLUMN held_tool TEXT;
UPDATE interactions SET held_tool = record ->> 'tool' WHERE record ->> 'kind' = 'held_call' AND call IS NOT NULL;
CREATE INDEX interactions_by_held_tool ON interactions (held_tool) WHERE call IS NOT NULL;

-- Format 2 marked a used approval only by untying it from its call.
UPDATE interactions SET record = '{"state":"used",' || substr(record, 2)
WHERE record ->> 'kind' = 'held_call' AND call IS NULL AND record ->> '$.answer.decision' = 'allow';

-- Whose each interaction is, so that one account's are found without its colleagues'. `open_until` is
-- null once it has been answered or withdrawn.
ALTER TABLE interactions ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE interactions ADD COLUMN open_until INTEGER;
UPDATE interactions SET owner = inboxes.account, open_until = inboxes.pending_until
FROM inboxes WHERE inboxes.id = interactions.id AND inboxes.is_owner = 1;
CREATE INDEX interactions_by_owner ON interactions (owner, open_until);

-- The workflows that have a runner, or wait for one. `parent` is a workflow that waits for this one.
CREATE TABLE workflow_turns (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    parent TEXT,
    waiting_since INTEGER
) STRICT, WITHOUT ROWID;
CREATE INDEX workflow_turns_by_owner ON workflow_turns (owner);

-- Whether the block is that of an erase, after which no record may name the account.
ALTER TABLE blocks ADD COLUMN erased INTEGER NOT NULL DEFAULT 0;

-- The call that a hold was tied to until it was made, and when that was.
ALTER TABLE interactions ADD COLUMN made_call TEXT;
ALTER TABLE interactions ADD COLUMN made_at INTEGER;
CREATE INDEX interactions_by_made_call ON interactions (made_call, made_at) WHERE made_call IS NOT NULL;

-- The name in the person's ID token, to show.
ALTER TABLE sign_ins ADD COLUMN name TEXT;
CREATE INDEX sign_ins_by_owner ON sign_ins (owner);

-- Facts, tenants' rules and sets of those rules, each under its hash, so that calls can be replayed.
CREATE TABLE application_data (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX application_data_by_owner ON application_data (owner);

-- The set of rules that each tenant has now.
CREATE TABLE tenant_rules (
    owner TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    id TEXT NOT NULL
) STRICT;
