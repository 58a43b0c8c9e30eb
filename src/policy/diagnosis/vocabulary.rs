//! The types, attributes and values that the schema declares, for suggesting one.

use std::collections::BTreeMap;

use crate::model::catalog::Catalog;

#[derive(Default)]
pub struct Vocabulary {
    /// Each entity type, with its attributes.
    entities: BTreeMap<String, Vec<String>>,
    /// Each enumerated type, with its values.
    enums: BTreeMap<String, Vec<String>>,
    /// The attributes of `context.via`.
    via: Vec<String>,
}

impl Vocabulary {
    /// Cedar's `Schema` does not give attributes, so they are read from the text that we wrote for it.
    pub fn of(catalog: &Catalog) -> Self {
        let schema = catalog.cedar_schema();
        let lines = schema.lines().filter(|line| !line.starts_with("//"));
        let code: Vec<_> = lines.take_while(|line| !line.starts_with("action ")).collect();
        let mut words = Self::default();
        for declaration in code.join("\n").split(";\n") {
            let fields = declaration.split_once('{').into_iter().flat_map(|(_, body)| body.split(','));
            let names = fields.filter_map(|field| field.split_once(':'));
            let attributes = names.map(|(name, _)| name.trim().trim_end_matches('?').to_owned());
            match declaration.split_whitespace().take(3).collect::<Vec<_>>()[..] {
                ["entity", name, "enum"] => {
                    let list = declaration.split_once("[\"").and_then(|(_, list)| list.rsplit_once("\"]"));
                    let members = list.into_iter().flat_map(|(list, _)| list.split("\", \""));
                    words.enums.insert(name.to_owned(), members.map(str::to_owned).collect());
                }
                ["entity", name, ..] => drop(words.entities.insert(name.to_owned(), attributes.collect())),
                ["type", "Via", ..] => words.via = attributes.collect(),
                _ => {}
            }
        }
        words
    }

    pub fn entities(&self) -> impl Iterator<Item = &str> {
        self.entities.keys().chain(self.enums.keys()).map(String::as_str)
    }

    /// The values of an enumerated type.
    pub fn members(&self, name: &str) -> Option<&[String]> {
        self.enums.get(name).map(Vec::as_slice)
    }

    /// The types that `principal` or `resource` can be and that have this attribute.
    pub fn holders(&self, variable: &str, attribute: &str) -> Vec<&str> {
        let can_be = |name: &str| variable == if name == "Account" { "principal" } else { "resource" };
        let holders =
            self.entities.iter().filter(|(name, own)| can_be(name) && own.iter().any(|own| own == attribute));
        holders.map(|(name, _)| name.as_str()).collect()
    }

    /// How a policy reads an attribute of this name, leaving aside the arguments of a call.
    pub fn place_of(&self, attribute: &str) -> Option<String> {
        let holder = if [
            "via",
            "claims",
            "now",
            "direct",
            "approval",
            "path",
            "input",
            "destination",
            "item",
            "command",
            "history",
            "usage",
        ]
        .contains(&attribute)
        {
            "context"
        } else if self.via.iter().any(|own| own == attribute) {
            "context.via"
        } else {
            ["principal", "resource"]
                .into_iter()
                .find(|variable| !self.holders(variable, attribute).is_empty())?
        };
        Some(format!("{holder}.{attribute}"))
    }
}
