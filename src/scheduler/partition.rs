//! Sorts things into classes, and keeps both the classes and their members in order.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
};

use derive_more::Deref;
use foldhash::HashMap;
use smart_default::SmartDefault;

/// It reads as a map from each class to its members. No class is empty.
#[derive(Debug, SmartDefault, Deref)]
pub(super) struct Partition<Class, Member> {
    #[deref]
    members: BTreeMap<Class, BTreeSet<Member>>,
    classes: HashMap<Member, Class>,
}

impl<Class: Clone + Ord, Member: Clone + Hash + Ord> Partition<Class, Member> {
    /// Puts the member in this class or in none, and returns the class that it was in.
    pub fn set(&mut self, member: &Member, class: Option<Class>) -> Option<Class> {
        let former = self.classes.remove(member);
        if let Some(former) = &former
            && self.members.get_mut(former).is_some_and(|others| others.remove(member) && others.is_empty())
        {
            self.members.remove(former);
        }
        if let Some(class) = class {
            self.members.entry(class.clone()).or_default().insert(member.clone());
            self.classes.insert(member.clone(), class);
        }
        former
    }

    pub fn class_of(&self, member: &Member) -> Option<&Class> {
        self.classes.get(member)
    }
}
