// In force only where an upstream has `records`.

@id("results-shown")
@reason("A record in a result is shown unless a policy forbids it.")
permit (principal, action in Action::"animus.result", resource);

@id("undeclared-result")
@reason("The upstream's results are filtered, and the settings do not say what this one holds.")
forbid (principal, action in Action::"animus.undeclared-result", resource);
