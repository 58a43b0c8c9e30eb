//! Each way in which an action can be allowed.
