@id("files")
@reason("Each account uses the files in its own folder.")
permit (principal is Account, action in Action::"files", resource);

@id("writes-need-approval")
@reason("A person approves each change to a file.")
forbid (principal, action in Action::"files", resource)
when { action in Action::"write" }
unless { context has approval };

@id("no-dotenv")
@reason("Files named .env hold secrets.")
forbid (principal, action in Action::"files", resource)
when
{
  context has path &&
  (context.path.segments.contains(".env") || context.path.name like ".env.*")
};
