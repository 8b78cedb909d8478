//! Which facts say the same in other words, and which cannot both hold.

use ghostswarm_store::memory::facts::Record;

/// Predicates that mean the same, as stems. Each has one object at a time.
const EXCLUSIVE: [&[&str]; 5] = [
    &["live in", "resid in"],
    &["work at", "work for", "employ at", "employ by"],
    &["work as", "job", "has job", "occup", "has occup", "profess"],
    &["name", "has name"],
    &["marri to", "spous", "has spous"],
];
const LIKING: [&str; 4] = ["like", "love", "enjoy", "fond of"];
const DISLIKING: [&str; 3] = ["dislik", "hate", "detest"];
const NEGATIONS: [&str; 7] =
    ["doe not ", "do not ", "doesn t ", "don t ", "isn t ", "no longer ", "not "];
const ARTICLES: [&str; 3] = ["the ", "an ", "a "];

#[derive(Debug, PartialEq, Eq)]
pub enum FactRelation {
    Same,
    Opposed,
}

/// What a fact says, whatever its words.
pub struct Meaning<'a> {
    subject: &'a str,
    /// All its wordings, and those of its opposite.
    predicates: Vec<&'a str>,
    negated: bool,
    dislikes: bool,
    /// It rules out any other object.
    pub is_exclusive: bool,
    object: &'a str,
}

impl<'a> Meaning<'a> {
    pub fn of(Record { topic, value, fact, .. }: &'a Record) -> Self {
        let (subject, stems) = topic.split_once('\n').unwrap_or_default();
        let plain = NEGATIONS.iter().find_map(|negation| stems.strip_prefix(negation));
        let predicate = plain.unwrap_or(stems);
        let (family, dislikes) = (
            EXCLUSIVE.iter().find(|family| family.contains(&predicate)),
            DISLIKING.contains(&predicate),
        );
        let predicates = match family {
            Some(family) => family.to_vec(),
            None if dislikes || LIKING.contains(&predicate) => [&LIKING[..], &DISLIKING].concat(),
            None => vec![predicate],
        };
        Self {
            subject,
            predicates,
            negated: plain.is_some(),
            dislikes,
            is_exclusive: family.is_some() && plain.is_none() && !fact.many,
            object: ARTICLES.iter().find_map(|word| value.strip_prefix(word)).unwrap_or(value),
        }
    }

    /// The topics of the facts that may be its kin.
    pub fn topics(&self) -> Vec<String> {
        let worded = |negation: &'static str| {
            self.predicates.iter().map(move |stems| format!("{}\n{negation}{stems}", self.subject))
        };
        NEGATIONS.into_iter().chain([""]).flat_map(worded).collect()
    }

    /// The ways to write its object.
    pub fn values(&self) -> Vec<String> {
        ARTICLES.iter().chain(&[""]).map(|article| format!("{article}{}", self.object)).collect()
    }

    /// For two facts of the same [`Self::topics`].
    pub fn kinship(&self, other: &Self) -> Option<FactRelation> {
        if self.object != other.object {
            return (self.is_exclusive && other.is_exclusive).then_some(FactRelation::Opposed);
        }
        match (self.dislikes == other.dislikes, self.negated, other.negated) {
            (true, own, others) if own == others => Some(FactRelation::Same),
            (true, ..) | (false, false, false) => Some(FactRelation::Opposed),
            // One who does not hate tea may or may not like it.
            (false, ..) => None,
        }
    }
}
