//! The keys that credentials are encrypted under.

use std::os::unix::fs::PermissionsExt;

use super::*;

const KEY_FILE: &str = ".animus/state/secret.key";

/// With these keys, each of which is one byte 32 times.
fn keyed(site: &Site, who: Who, keys: &[&str], line: &str) -> Outcome {
    let mut command = site.command(who, &Vec::from_iter(line.split(' ')));
    command.env("ANIMUS_SECRET_KEY", Vec::from_iter(keys.iter().map(|byte| byte.repeat(32))).join(","));
    with_stdin(command, "a-stored-secret")
}

const SET: &str = "credential set --upstream notes";
const LOOK: &str = "call notes.look";

#[test]
fn a_credential_copied_into_another_owners_row_does_not_decrypt() {
    let service = Service::start();
    let (site, _) = site_with(service.entry(secret(), json!({})));
    set(&site, ALICE, "alices-own").ok();
    set(&site, BOB, "bobs-own").ok();
    site.sql(
        "UPDATE credentials SET sealed = (SELECT sealed FROM credentials WHERE owner = 'account:acme/alice')",
    );
    look(&site, BOB).fails("unavailable", "does not decrypt");
    assert!(service.calls().is_empty());
    look(&site, ALICE).ok();

    site.line(OPERATOR, "credential rotate").fails("unavailable", "notes of account:acme/bob");
    let rotated = site.line(OPERATOR, "credential rotate --discard-unreadable").ok();
    assert_eq!([&rotated["encrypted"], &rotated["discarded"]], [1, 1]);
}

#[test]
fn a_wrong_key_gives_a_clear_error_and_loses_nothing_and_keys_can_be_rotated() {
    let service = Service::start();
    let (site, _) = site_with(service.entry(secret(), json!({})));
    keyed(&site, ALICE, &["aa"], SET).ok();
    for (who, line) in [(ALICE, LOOK), (ALICE, SET), (BOB, SET), (OPERATOR, "credential rotate")] {
        keyed(&site, who, &["bb"], line).fails("unavailable", "ANIMUS_SECRET_KEY does not hold");
        keyed(&site, who, &["short"], line).fails("unavailable", "32 bytes");
        keyed(&site, who, &[], line).fails("unavailable", "32 bytes");
        let mut without = site.command(who, &Vec::from_iter(line.split(' ')));
        without.env_remove("ANIMUS_SECRET_KEY");
        with_stdin(without, "a-stored-secret").fails("unavailable", "ANIMUS_SECRET_KEY");
    }
    assert!(!site.path(KEY_FILE).exists() && service.calls().is_empty());
    keyed(&site, ALICE, &["aa"], LOOK).ok();

    keyed(&site, BOB, &["bb", "aa"], SET).ok();
    keyed(&site, BOB, &["aa", "bb"], LOOK).ok();
    assert_eq!(keyed(&site, OPERATOR, &["bb", "aa"], "credential rotate").ok()["encrypted"], 2);
    keyed(&site, ALICE, &["bb"], LOOK).ok();
    keyed(&site, ALICE, &["aa"], LOOK).err("unavailable");
    assert!(service.calls().iter().all(|call| call.bearer == "a-stored-secret"));
}

#[test]
fn the_key_file_is_private_is_in_no_backup_and_is_rotated_under_a_running_server() {
    let (service, site) = (Service::start(), Site::on_sqlite());
    add_notes(&site, service.entry(secret(), json!({})));
    assert!(!site.path(KEY_FILE).exists());
    set(&site, ALICE, "alices-own").ok();
    assert_eq!(site.path(KEY_FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (first_key, backup) = (site.read(KEY_FILE), site.back_up());
    assert!(!String::from_utf8_lossy(&backup).contains(first_key.trim()));

    let client = Client::start(&site, ALICE);
    super::super::ask(&client, "notes.look", json!({})).ok();
    site.line(OPERATOR, "credential rotate").ok();
    let keys = site.read(KEY_FILE);
    site.write(KEY_FILE, format!("\u{feff}{}\r\n", keys.strip_suffix(&first_key).unwrap()));
    super::super::ask(&client, "notes.look", json!({})).ok();

    let restored = Site::on_sqlite();
    add_notes(restored.restore(&backup), service.entry(secret(), json!({})));
    look(&restored, ALICE).fails("unavailable", "the key of the stored credentials is missing");
    look(restored.write(KEY_FILE, keys), ALICE).ok();
}
