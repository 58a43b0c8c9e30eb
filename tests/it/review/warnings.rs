//! What `policy validate` says of policies that cannot do what was meant.
