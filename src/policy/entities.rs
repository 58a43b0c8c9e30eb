//! Cedar entities for accounts, actions and resources, built with typed constructors: users'
//! text never passes through Cedar's parser.

use std::collections::HashMap;

use cedar_policy::{
    Entities, Entity, EntityId, EntityTypeName, EntityUid, RestrictedExpression as Expression,
};
use parking_lot::RwLock;

use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::identity::{Account, Caller};
use crate::model::records::access::{Facts, Resource};

/// An attribute, which is left out if it has no value.
pub type Attribute = (&'static str, Option<Expression>);

/// The entities of one request, each added once.
#[derive(Default)]
pub struct EntityBuilder {
    earlier: Entities,
    added: Vec<Entity>,
}

impl EntityBuilder {
    pub fn beside(earlier: Entities) -> Self {
        Self { earlier, added: Vec::new() }
    }

    pub fn principal(&mut self, caller: &Caller) -> Result<EntityUid> {
        match caller.account() {
            Some(account) => self.account(account),
            None => self.add(uid("Operator", "operator")?, [], []),
        }
    }

    /// No real account's id lacks a `/`, so the operator's stand-in equals none of them.
    pub fn approver(&mut self, account: Option<&Account>) -> Result<EntityUid> {
        match account {
            Some(account) => self.account(account),
            None => self.add_account("operator", "", ""),
        }
    }

    /// Without the schema Cedar knows no groups, and `action in Action::"gap-queue"` would miss.
    pub fn action(&mut self, action: &Action) -> Result<EntityUid> {
        let groups = action.groups.iter().map(|group| uid("Action", group)).collect::<Result<Vec<_>>>()?;
        self.add(uid("Action", &action.name)?, [], groups)
    }

    pub fn resource(&mut self, resource: &Resource) -> Result<EntityUid> {
        let owner = resource.facts.owner().map(|owner| self.account(owner)).transpose()?;
        let mut attributes = vec![("owner", owner.map(Expression::new_entity_uid))];
        match &resource.facts {
            Facts::Project | Facts::SharedUpstream | Facts::Partition { .. } | Facts::Tenant { .. } => {}
            Facts::Subject(subject) => attributes.extend([
                ("kind", Some(text(&subject.kind))),
                ("status", Some(member(subject.status)?)),
                ("priority", subject.priority.map(member).transpose()?),
                ("labels", Some(Expression::new_set(subject.labels.iter().map(|label| text(label))))),
            ]),
            Facts::Workflow(workflow) => attributes.extend([
                ("workflow_ref", Some(text(&workflow.workflow_ref))),
                ("status", Some(member(workflow.status)?)),
                ("current_phase", workflow.current_phase.as_deref().map(text)),
            ]),
            Facts::Interaction(interaction) => {
                let responders = interaction.owner.iter().flat_map(|owner| {
                    interaction.responders.iter().map(|user| owner.colleague(user.clone()))
                });
                let responders =
                    responders.map(|account| uid("Account", &account.key()).map(Expression::new_entity_uid));
                attributes.extend([
                    ("responders", Some(Expression::new_set(responders.collect::<Result<Vec<_>>>()?))),
                    ("kind", Some(member(interaction.kind)?)),
                    ("status", Some(member(interaction.status)?)),
                    ("agent", interaction.agent.as_deref().map(text)),
                    ("tool", interaction.tool.as_deref().map(text)),
                ]);
            }
            Facts::Grant(grant) => attributes.extend([
                ("tool", Some(text(&grant.tool))),
                ("scope", Some(text(&grant.scope))),
                ("unattended", Some(Expression::new_bool(grant.unattended))),
            ]),
        }
        self.add(uid(resource.facts.resource_type().as_str(), &resource.id)?, attributes, [])
    }

    pub fn finish(self) -> Result<Entities> {
        self.earlier.add_entities(self.added, None).map_err(Error::internal)
    }

    fn account(&mut self, account: &Account) -> Result<EntityUid> {
        self.add_account(&account.key(), account.user_id(), account.tenant_id().unwrap_or_default())
    }

    fn add_account(&mut self, id: &str, user: &str, tenant: &str) -> Result<EntityUid> {
        let account = uid("Account", id)?;
        if self.earlier.get(&account).is_some() || self.added.iter().any(|entity| entity.uid() == account) {
            return Ok(account);
        }
        let tenant = uid("Tenant", tenant)?;
        let attributes =
            [("user_id", Some(text(user))), ("tenant", Some(Expression::new_entity_uid(tenant.clone())))];
        self.add(account, attributes, [tenant])
    }

    fn add(
        &mut self,
        uid: EntityUid,
        attributes: impl IntoIterator<Item = Attribute>,
        parents: impl IntoIterator<Item = EntityUid>,
    ) -> Result<EntityUid> {
        let entity = Entity::new_with_tags(uid.clone(), present(attributes), parents, []);
        self.added.push(entity.map_err(Error::internal)?);
        Ok(uid)
    }
}

pub fn present(
    attributes: impl IntoIterator<Item = Attribute>,
) -> impl Iterator<Item = (String, Expression)> {
    attributes.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)))
}

pub fn record(attributes: impl IntoIterator<Item = Attribute>) -> Result<Expression> {
    Expression::new_record(present(attributes)).map_err(Error::internal)
}

pub fn text(text: &str) -> Expression {
    Expression::new_string(text.to_owned())
}

pub fn member<T: ClosedSet>(member: T) -> Result<Expression> {
    uid(T::NAME, member.as_str()).map(Expression::new_entity_uid)
}

pub fn uid(type_name: &str, id: &str) -> Result<EntityUid> {
    Ok(EntityUid::from_type_name_and_id(entity_type(type_name)?, EntityId::new(id)))
}

/// Parsing a type's name costs more than the rest of an entity, so each is parsed once.
pub fn entity_type(name: &str) -> Result<EntityTypeName> {
    static PARSED: std::sync::LazyLock<RwLock<HashMap<String, EntityTypeName>>> =
        std::sync::LazyLock::new(RwLock::default);
    if let Some(parsed) = PARSED.read().get(name) {
        return Ok(parsed.clone());
    }
    let parsed: EntityTypeName = name.parse().map_err(Error::internal)?;
    PARSED.write().insert(name.to_owned(), parsed.clone());
    Ok(parsed)
}
