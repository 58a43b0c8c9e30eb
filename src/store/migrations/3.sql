-- The tool of a held call, so that calls of other tools need not look for their holds.
ALTER TABLE interactions ADD COLUMN held_tool TEXT;
UPDATE interactions SET held_tool = record ->> 'tool' WHERE record ->> 'kind' = 'held_call' AND call IS NOT NULL;
CREATE INDEX interactions_by_held_tool ON interactions (held_tool) WHERE call IS NOT NULL;

-- Format 2 marked a used approval only by untying it from its call.
UPDATE interactions SET record = '{"state":"used",' || substr(record, 2)
WHERE record ->> 'kind' = 'held_call' AND call IS NULL AND record ->> '$.answer.decision' = 'allow';
