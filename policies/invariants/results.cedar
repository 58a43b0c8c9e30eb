// Checked only where an upstream has `records`, and something that its settings do not name.

@id("results-declared")
@reason("Nothing comes from an upstream with records unless the settings filter it or exempt it.")
forbid (principal, action in Action::"animus.undeclared-result", resource);
