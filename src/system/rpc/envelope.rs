//! Finds the id of a message that cannot be parsed or is too long to keep, so that its sender can
//! be answered, or its call failed, and nobody is left waiting.

use super::message::Id;

/// A name or an id that is longer than this is not one that we look for.
const LONGEST: usize = 1024;

/// What the outermost object of a message says. It takes the text piece by piece and keeps little.
#[derive(Default)]
pub struct Envelope {
    pub id: Option<Id>,
    /// Whether the message is a request or a notification, and not a response.
    pub has_method: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The text of the outermost object's current member: its name, and then its value.
    name: Option<Vec<u8>>,
    text: Vec<u8>,
}

impl Envelope {
    pub fn of(message: &[u8]) -> Self {
        let mut envelope = Self::default();
        envelope.read(message);
        envelope
    }

    pub fn request_id(self) -> Option<Id> {
        self.id.filter(|_| self.has_method)
    }

    pub fn read(&mut self, piece: &[u8]) {
        for &byte in piece {
            match (self.in_string, byte, self.depth) {
                (true, ..) => {
                    self.in_string = self.escaped || byte != b'"';
                    self.escaped = !self.escaped && byte == b'\\';
                }
                (_, b'"', _) => self.in_string = true,
                (_, b'{' | b'[', depth) => {
                    self.depth += 1;
                    if depth == 0 {
                        continue;
                    }
                }
                (_, b':', 1) => {
                    self.name = Some(std::mem::take(&mut self.text));
                    continue;
                }
                (_, b',' | b'}', 1) => {
                    self.end_member();
                    self.depth -= usize::from(byte == b'}');
                    continue;
                }
                (_, b'}' | b']', _) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth > 0 && self.text.len() < LONGEST {
                self.text.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        match self.name.take().as_deref().map(<[u8]>::trim_ascii) {
            Some(br#""id""#) => self.id = serde_json::from_slice(&self.text).ok(),
            Some(br#""method""#) => self.has_method = true,
            _ => {}
        }
        self.text.clear();
    }
}

#[test]
fn the_outermost_id_is_found_wherever_it_stands_and_however_the_text_is_cut() {
    let seven = Some(Id::Number(7.into()));
    for (text, id, has_method) in [
        (r#"{"id":7,"method":"m","params":{"a":1e400,"id":8}}"#, seven.clone(), true),
        (r#" { "result" : {"id": 8, "t": "\\\",\"id\":9}"} , "id" : 7 }"#, seven.clone(), false),
        (r#"{"method":"m","id":"a,}\"b","params":[[["#, Some(Id::Text("a,}\"b".to_owned())), true),
        (r#"{"id":{"id":7},"method":"m"}"#, None, true),
        (r#"[{"id":7,"method":"m"}]"#, None, false),
        ("Server 1.0 is starting", None, false),
    ] {
        let mut envelope = Envelope::default();
        text.as_bytes().chunks(3).for_each(|piece| envelope.read(piece));
        assert_eq!((envelope.id, envelope.has_method), (id, has_method), "{text}");
    }
}
