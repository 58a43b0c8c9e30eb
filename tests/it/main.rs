//! Tests of the real binary. They are one program, so that Cedar is linked once.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]
#![allow(clippy::print_stdout, reason = "a failed test shows what it printed")]

mod support;

mod workflows;

mod application;
mod approvals;
mod audit;
mod audit_chain;
mod backends;
mod bounds;
mod command_line;
mod compile_fail;
mod docs;
mod faults;
mod history;
mod hooks;
mod hosting;
mod http;
mod identity;
mod imports;
mod install;
mod interactions;
mod isolation;
mod kills;
mod limits;
mod management;
mod mcp;
mod people;
mod public_api;
mod review;
mod rules_in_force;
mod run;
mod site_policies;
mod spending;
mod store_files;
mod store_format;
mod subjects;
mod upstream;
