//! How the cost grows with policies and with records.

use crate::Result;
use crate::measure::{Row, Target, medians};
use crate::site::{SUBJECTS, Site};

/// Each tenant's rules: an action and a condition. Half of them are evaluated for a `subject.get`.
const RULES: [(&str, &str); 10] = [
    ("action == Action::\"animus.subject.get\"", "resource.labels.contains(\"legal-hold\")"),
    (
        "action == Action::\"animus.subject.get\"",
        "context.via.hops > 0 && resource.labels.contains(\"secret\")",
    ),
    (
        "action == Action::\"animus.subject.get\"",
        "resource.kind == \"incident\" && !context.claims.contains(\"sre\")",
    ),
    ("action in Action::\"subject\"", "context.claims.contains(\"suspended\")"),
    ("action", "context.via.hops > 4"),
    ("action in Action::\"write\"", "context.claims.contains(\"viewer\")"),
    ("action == Action::\"animus.subject.delete\"", "!context.claims.contains(\"owner\")"),
    (
        "action == Action::\"animus.subject.status\"",
        "context.via.unattended && context.input.status == SubjectStatus::\"done\"",
    ),
    ("action == Action::\"animus.subject.create\"", "context.input.title like \"*password*\""),
    (
        "action == Action::\"animus.workflow.run\"",
        "resource.workflow_ref == \"deploy\" && context.via.hops > 0",
    ),
];

const HIDING: &str = r#"forbid (principal, action == Action::"animus.subject.get", resource)
when { resource.labels.contains("secret") && resource.status != SubjectStatus::"done" };"#;
/// Of each hundred subjects, 40 are secret and 13 of those are done.
const VISIBLE_PERCENT: usize = 73;
/// It matches nothing. Because it names a record, no two rows may share a decision.
const NAMING: &str =
    r#"forbid (principal, action == Action::"animus.subject.get", resource == Subject::"none");"#;

/// One file for each tenant.
fn with_tenants(tenants: usize) -> Result<Site> {
    let site = Site::new()?;
    for tenant in 0..tenants {
        let policies = RULES.iter().enumerate().map(|(rule, (action, condition))| {
            format!(
                "@id(\"tenant-{tenant}-rule-{rule}\")\n@reason(\"This tenant's own rule forbids it.\")\n\
                 forbid (principal in Tenant::\"tenant-{tenant}\", {action}, resource)\nwhen {{ {condition} }};\n\n"
            )
        });
        site.write(&format!(".animus/policies/tenant-{tenant}.cedar"), &policies.collect::<String>())?;
    }
    Ok(site)
}

pub fn many_policies() -> Result<Vec<Row>> {
    let (none, thousand, ten_thousand) = (Site::new()?, with_tenants(100)?, with_tenants(1000)?);
    let portal = medians(100, 10, [&mut || thousand.portal_get(), &mut || none.portal_get()])?;
    let (mut many, mut plain) = (ten_thousand.serve()?, none.serve()?);
    let warm = medians(50, 400, [&mut || many.get(), &mut || plain.get()])?;
    Ok(vec![
        Row::ratio("A warm call, 10,000 site policies", "with none", warm, Target::AtMost(1.5)),
        Row::ratio("Portal `subject get`, 1,000 site policies", "with none", portal, Target::AtMost(2.0)),
    ])
}

pub fn many_subjects() -> Result<Vec<Row>> {
    let (large, small) = (Site::new()?, Site::new()?);
    large.multiply(10_000, 1)?;
    small.multiply(100, 1)?;
    let (mut large, mut small) = (large.serve()?, small.serve()?);
    let get = medians(50, 200, [&mut || large.get(), &mut || small.get()])?;
    let page = medians(50, 40, [&mut || large.first_page(SUBJECTS), &mut || small.first_page(SUBJECTS)])?;
    Ok(vec![
        Row::ratio("Get, 1,000,000 subjects", "with 10,000", get, Target::AtMost(1.5)),
        Row::ratio("First page, 1,000,000 subjects", "with 10,000", page, Target::AtMost(1.5)),
    ])
}

pub fn filtered_list() -> Result<Vec<Row>> {
    let (shared, by_row) = (Site::new()?, Site::new()?);
    for (site, policies) in [(&shared, HIDING.to_owned()), (&by_row, format!("{HIDING}\n{NAMING}"))] {
        site.multiply(1, 1000)?;
        site.write(".animus/policies/site.cedar", &policies)?;
    }
    let (mut shared, mut by_row, total) = (shared.serve()?, by_row.serve()?, VISIBLE_PERCENT * 1000);
    let times = medians(6, 1, [&mut || shared.first_page(total), &mut || by_row.first_page(total)])?;
    let row = Row::ratio("First page and total of 100,000 rows", "row by row", times, Target::AtLeast(10.0));
    Ok(vec![Row { result: row.result.recip(), unit: "× as fast", ..row }])
}
