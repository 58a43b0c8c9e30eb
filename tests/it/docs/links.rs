//! Every link, anchor and image in the docs leads somewhere. Other sites are not visited.

use std::collections::HashMap;
use std::path::Path;

use percent_encoding::percent_decode_str;

use super::pages;
use crate::support::*;

#[test]
fn every_link_anchor_and_image_in_the_docs_leads_somewhere() {
    let (mut all, mut broken) = (Vec::new(), Vec::new());
    for (name, page) in pages() {
        for target in targets(&page) {
            let fault = follow(&repository(""), &name, &target).err();
            broken.extend(fault.map(|fault| format!("{name}: {target}: {fault}")));
            all.push(target);
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert!(all.len() > 30, "only {} links were found", all.len());
    for kind in ["#", ".png", "https://"] {
        assert!(all.iter().any(|target| target.contains(kind)), "no link with `{kind}` was found");
    }
}

#[test]
fn each_kind_of_broken_link_is_found() {
    let page = "# The `first` one: A/B\n## Again\n## Again\n\
        [a](#the-first-one-ab) [b](page.md#again-1 \"Title\") [c](../docs) `[code](no.md)` [d](https://a.example)\n\
        ```sh\n# Comment\n[code](no.md)\n```\n\
        [e](gone.md) [f](#comment) ![g](empty.png) <img src=\"gone.svg\"> [h](/docs) [i](../..) [j]()\n\
        [k]: page.md#again-2\n";
    let site = Site::new();
    site.write("docs/page.md", page).write("docs/empty.png", "");
    let mut broken = targets(page);
    broken.retain(|target| follow(site.root(), "docs/page.md", target).is_err());
    assert_eq!(
        broken,
        ["gone.md", "#comment", "empty.png", "/docs", "../..", "", "gone.svg", "page.md#again-2"]
    );
}

fn follow(root: &Path, page: &str, target: &str) -> Result<(), &'static str> {
    if target.starts_with("https://") || target.starts_with("http://") {
        return reqwest::Url::parse(target).map(drop).map_err(|_| "it is not an address");
    }
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = match file {
        "" if anchor.is_empty() => return Err("it is empty"),
        "" => root.join(page),
        _ => root.join(page).parent().unwrap().join(&*percent_decode_str(file).decode_utf8_lossy()),
    };
    let path = path.canonicalize().map_err(|_| "there is no such file")?;
    if !path.starts_with(root.canonicalize().unwrap()) {
        return Err("it is outside the repository");
    }
    if file.ends_with(".png") && !std::fs::read(&path).unwrap().starts_with(b"\x89PNG") {
        return Err("it is not a PNG image");
    }
    let is_page = path.extension().is_some_and(|extension| extension == "md");
    let has_anchor = || anchors(&std::fs::read_to_string(&path).unwrap()).iter().any(|known| known == anchor);
    if is_page && !anchor.is_empty() && !has_anchor() {
        return Err("the page has no such heading");
    }
    Ok(())
}

/// The lines outside fenced blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut fenced = false;
    page.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        fenced ^= is_fence;
        !fenced && !is_fence
    })
}

/// Where each link and image points, whether it is inline, a definition or HTML.
fn targets(page: &str) -> Vec<String> {
    let mut targets = Vec::new();
    for line in prose(page) {
        let line: String = line.split('`').step_by(2).collect();
        let definition = line.strip_prefix('[').and_then(|rest| rest.split_once("]: "));
        let rests = ["](", "src=\"", "href=\""].into_iter().flat_map(|start| line.split(start).skip(1));
        for rest in rests.chain(definition.filter(|(label, _)| !label.contains(']')).map(|(_, rest)| rest)) {
            targets.extend(rest.split([')', '"', ' ']).next().map(str::to_owned));
        }
    }
    targets
}

/// The anchor that GitHub gives each heading.
fn anchors(page: &str) -> Vec<String> {
    let mut seen: HashMap<String, usize> = HashMap::new();
    let headings =
        prose(page).filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let anchor = |heading: &str| {
        let mut anchor = heading.trim().to_lowercase().replace(' ', "-");
        anchor.retain(|character| character.is_alphanumeric() || matches!(character, '-' | '_'));
        match *seen.entry(anchor.clone()).and_modify(|earlier| *earlier += 1).or_default() {
            0 => anchor,
            earlier => format!("{anchor}-{earlier}"),
        }
    };
    headings.map(anchor).collect()
}
