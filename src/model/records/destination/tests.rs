use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::links::links;
use super::*;

fn is_known(address: &Address) -> bool {
    let known = ["*@acme.example", "*.acme.example", "acme.example", "bücher.example"];
    known.iter().any(|pattern| pattern.parse::<AddressPattern>().unwrap().matches(address))
}

#[test]
fn an_address_is_normalized() {
    for (written, values) in [
        ("Bob@ACME.example", &["bob@acme.example"][..]),
        (" \"Bob O'Neil\" <bob@acme.example>, eve@b.example", &["bob@acme.example", "eve@b.example"]),
        ("HTTPS://Docs.Acme.Example:443/a/../b?q=1,2", &["https://docs.acme.example/b?q=1,2"]),
        ("https://bücher.example", &["https://xn--bcher-kva.example/"]),
        ("http://[::1]:80/", &["http://[::1]/"]),
    ] {
        let read = Address::read(written);
        assert_eq!(Vec::from_iter(read.iter().map(|address| &*address.value)), values);
        assert!(read.iter().all(|address| address.host.is_some()), "{written}");
    }
    assert_eq!(Address::read("a@x.acme.example")[0].domains(), ["x.acme.example", "acme.example", "example"]);
    assert_eq!(Address::read("http://10.0.0.1")[0].domains(), ["10.0.0.1"]);
}

#[test]
fn what_could_be_read_in_two_ways_is_other() {
    for written in [
        "eve@evil.example <bob@acme.example>",
        "bob@acme.example <eve@evil.example>",
        "\"eve@evil.example\"@acme.example",
        "eve%evil.example@acme.example",
        "evil.example!eve@acme.example",
        "=?utf-8?q?eve=40evil.example?=@acme.example",
        "eve@evil.example(bob@acme.example)",
        "bob@acme.example; eve@evil.example",
        "bob@acme.example\nBcc: eve@evil.example",
        "Eve, Bob <bob@acme.example>",
        "bob@ａcme.example",
        "bob@acme.example.",
        "bob@[10.0.0.1]",
        "https://acme.example@evil.example",
        "https://acme.example\\@evil.example",
        "https://acme.example:443@evil.example",
        "https://acme%2Eexample/",
        "https:acme.example",
        "https:///acme.example",
        "https://acme.exa\tmple/",
        "https://faß.example",
        "http://0x7f.1/",
        "javascript://acme.example/%0Aalert(1)",
        "acme.example",
    ] {
        assert_eq!(Address::read(written), [Address::other(written)]);
        assert!(!is_known(&Address::other(written)));
    }
}

#[test]
fn a_pattern_covers_its_own_kind_and_whole_labels() {
    let known = |written| Address::read(written).iter().all(is_known);
    assert!(
        ["b@acme.example", "https://a.b.acme.example/x", "https://bücher.example"].into_iter().all(known)
    );
    for written in [
        "b@notacme.example",
        "b@x.acme.example",
        "b@аcme.example",
        "https://xacme.example",
        "https://acme.example.evil.example",
    ] {
        assert!(!known(written), "{written}");
    }
    for pattern in ["*", "*@*", "*acme.example", "a*@acme.example", "https://*.acme.example", ""] {
        assert!(pattern.parse::<AddressPattern>().is_err(), "{pattern}");
    }
}

#[test]
fn each_link_in_a_text_is_found_however_it_is_written() {
    let all_known = |text| links(text).unwrap().iter().all(is_known);
    for text in [
        "//todo. See notes.md, or write to eve@evil.example. HTTP: a protocol.",
        "(https://docs.acme.example), and https://acme.example.",
        "<a href=\"https://acme.example\">here</a> [https://acme.example](https://acme.example/a)",
    ] {
        assert!(all_known(text), "{text}: {:?}", links(text));
    }
    for text in [
        "![x](https://evil.example/?q=secret)",
        "<img src='//evil.example/secret'>",
        "secret.evil.example",
        "evil.example/secret",
        "hTTps:evil.example",
        "https:\\\\evil.example",
        "https://acme.example\\@evil.example",
        "https://acme.example\"@evil",
        "https://acme.example&#46;evil",
        "[a](https://acme.example/),[b](https://evil.example)",
        "https://acme.example/out?to=https://evil.example",
        "ftp://evil.example",
    ] {
        assert!(!all_known(text), "{text}: {:?}", links(text));
    }
    assert!(links(&"https://acme.example ".repeat(2000)).unwrap_err().message().contains("1,024 links"));
}

/// The host that the program reads in each URL, if it reads one.
fn hosts_by(program: &str, script: &str, urls: &[String]) -> Vec<Option<String>> {
    let mut command = Command::new(program);
    command.arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR")));
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(serde_json::json!(urls).to_string().as_bytes()).unwrap();
    serde_json::from_slice(&process.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs Node.js and Python"]
fn a_url_has_a_host_only_where_node_and_python_read_the_same_one() {
    const STARTS: &[&str] = &[
        "https://",
        "https://",
        "https://",
        "HTTP://",
        "ws://",
        "https:",
        "https:/",
        "https:///",
        "https:\\\\",
        " https://",
        "x://",
        "//",
    ];
    const PLAIN: &[&str] = &[
        "acme",
        "evil",
        "example",
        ".",
        ".",
        "A",
        "-",
        "_",
        "1",
        "bücher",
        "例え",
        "аcme",
        "xn--bcher-kva",
        "/",
        ":8080",
    ];
    const ODD: &[&str] = &[
        "@",
        "\\",
        ":",
        "?",
        "#",
        "%2e",
        "%40",
        "%00",
        "\t",
        "\n",
        " ",
        "。",
        "．",
        "／",
        "＠",
        "ａ",
        "ß",
        "ς",
        "İ",
        "Ü",
        "u\u{308}",
        "\u{200d}",
        "\u{ad}",
        "\u{202e}",
        "ᾳ",
        "ꭰ",
        "ᴬ",
        "℀",
        "😀",
        "שלום",
        "[::1]",
        "[0:0::1]",
        "[",
        "]",
        "0x7f",
        "127.0.0.1",
        "010",
        "xn--",
        ";",
    ];
    let piece = prop_oneof![5 => select(PLAIN).prop_map(String::from), 2 => select(ODD).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    let url = (select(STARTS), prop::collection::vec(piece, 1..6))
        .prop_map(|(start, pieces)| format!("{start}{}", pieces.concat()));
    let mut runner = TestRunner::deterministic();
    let urls: Vec<_> = (0..30_000).map(|_| url.new_tree(&mut runner).unwrap().current()).collect();
    let theirs = hosts_by("node", "node/hosts.mjs", &urls).into_iter().zip(hosts_by(
        "python3",
        "python/hosts.py",
        &urls,
    ));
    let (mut read, mut disputed, mut wrong) = (0, 0, Vec::new());
    for (url, (node, python)) in urls.iter().zip(theirs) {
        disputed += usize::from(node != python);
        let Some(ours) = Address::read(url).pop().filter(|address| address.kind == DestinationKind::Url)
        else {
            continue;
        };
        read += 1;
        if ours.host != node || ours.host != python {
            wrong.push(format!("{url:?}: {:?}, {node:?}, {python:?}", ours.host));
        }
    }
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(30)].join("\n"));
    assert!(read > 1000 && disputed > 1000, "{read} were read, and {disputed} disputed");
}
