-- The tool of a held call, so that calls of other tools need not look for their holds.
ALTER TABLE interactions ADD COLUMN held_tool TEXT COLLATE "C";
UPDATE interactions SET held_tool = searchable(record) ->> 'tool'
WHERE searchable(record) ->> 'kind' = 'held_call' AND call IS NOT NULL;
CREATE INDEX interactions_by_held_tool ON interactions (held_tool) WHERE call IS NOT NULL;

-- Format 2 marked a used approval only by untying it from its call.
UPDATE interactions SET record = '{"state":"used",' || substr(record, 2)
WHERE searchable(record) ->> 'kind' = 'held_call' AND call IS NULL
    AND searchable(record) -> 'answer' ->> 'decision' = 'allow';

CREATE FUNCTION announce_hold() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    PERFORM announce('held:' || NEW.held_tool);
    RETURN NULL;
END $$;
CREATE TRIGGER announce_hold AFTER UPDATE OF call ON interactions FOR EACH ROW
WHEN (NEW.call IS NOT NULL AND NEW.held_tool IS NOT NULL) EXECUTE FUNCTION announce_hold();
