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
