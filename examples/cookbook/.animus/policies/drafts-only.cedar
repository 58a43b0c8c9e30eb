@id("drafts-only")
@reason("Files are written in drafts only.")
forbid (principal, action == Action::"desk.write_file", resource)
unless { context has path && context.path.relative like "drafts/*" };
