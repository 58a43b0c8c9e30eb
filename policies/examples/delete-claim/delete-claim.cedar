@id("delete-claim")
@reason("Deleting needs the subjects:delete claim.")
forbid (principal is Account, action == Action::"animus.subject.delete", resource)
unless { context.claims.contains("subjects:delete") };
