//! Compares facts that are worded differently, to find those that are equivalent and those that
//! contradict each other.

use ghostswarm_store::memory::facts::Record;

/// Groups of synonymous predicates, as stems. Each has one object at a time.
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
    Contradictory,
}

/// A fact in a normal form that does not depend on its wording.
pub struct NormalisedFact<'a> {
    subject: &'a str,
    /// All wordings of the predicate and of its opposite.
    predicates: Vec<&'a str>,
    negated: bool,
    dislikes: bool,
    /// The fact rules out any other object for its predicate.
    pub is_exclusive: bool,
    object: &'a str,
}

impl<'a> NormalisedFact<'a> {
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

    /// Lists the topics under which a related fact may be stored.
    pub fn topics(&self) -> Vec<String> {
        let worded = |negation: &'static str| {
            self.predicates.iter().map(move |stems| format!("{}\n{negation}{stems}", self.subject))
        };
        NEGATIONS.into_iter().chain([""]).flat_map(worded).collect()
    }

    /// Lists the spellings of the object, with each article and with none.
    pub fn values(&self) -> Vec<String> {
        ARTICLES.iter().chain(&[""]).map(|article| format!("{article}{}", self.object)).collect()
    }

    /// Compares this fact with another, whose topic must be among [`Self::topics`].
    pub fn relation_to(&self, other: &Self) -> Option<FactRelation> {
        if self.object != other.object {
            return (self.is_exclusive && other.is_exclusive)
                .then_some(FactRelation::Contradictory);
        }
        match (self.dislikes == other.dislikes, self.negated, other.negated) {
            (true, own, others) if own == others => Some(FactRelation::Same),
            (true, ..) | (false, false, false) => Some(FactRelation::Contradictory),
            // Someone who does not hate tea may or may not like it.
            (false, ..) => None,
        }
    }
}
