//! Places the marks up to which Anthropic caches a prompt.

use ghostswarm_protocol::CacheMarks;
use ghostswarm_wire::anthropic::{Block, Body, Tool, Turn, TurnRole};
use serde_json::{Value, json};

/// Anthropic refuses a request with more marks than this.
const MAX_MARKS: usize = 4;

/// Every place of a request that can hold a mark, in the order in which the model reads them.
pub(super) struct Marks<'a> {
    places: Vec<&'a mut Option<Value>>,
    /// The places at which a later call is likely to share the prompt, the most useful first.
    useful: Vec<usize>,
    /// The request's top-level mark, which Anthropic puts on the last block.
    automatic: Option<&'a Value>,
}

impl<'a> Marks<'a> {
    pub fn of(
        tools: &'a mut [Tool],
        system: &'a mut [Block],
        turns: &'a mut [Turn],
        automatic: Option<&'a Value>,
    ) -> Self {
        // A write costs more than an uncached prompt, so a single question is not marked.
        let goes_on = !tools.is_empty() || turns.len() > 1;
        let mut places: Vec<_> = tools.iter_mut().map(|tool| &mut tool.cache_control).collect();
        places.extend(system.iter_mut().map(|block| &mut block.cache_control));
        let (end_of_system, mut before_question) = (places.len().checked_sub(1), None);
        for Turn { role, content } in turns {
            let is_result = |block: &Block| matches!(block.body, Body::ToolResult { .. });
            // Memories are added to the newest question and are gone from it in the next turn, so
            // that turn shares the prompt only up to here.
            if *role == TurnRole::User && !content.iter().all(is_result) {
                before_question = places.len().checked_sub(1);
            }
            let markable = content.iter_mut().filter(|block| !block.body.is_thinking());
            places.extend(markable.map(|block| &mut block.cache_control));
        }
        let end = places.len().checked_sub(1).filter(|_| goes_on && automatic.is_none());
        let useful = [end, end_of_system, before_question].into_iter().flatten().collect();
        Self { places, useful, automatic }
    }

    /// Removes the earliest marks until the request has no more than Anthropic allows. Returns
    /// whether it removed any.
    pub fn trim(&mut self) -> bool {
        let excess = self.count().saturating_sub(MAX_MARKS);
        self.remove(excess)
    }

    /// Removes every mark, and returns whether there were any.
    pub fn clear(&mut self) -> bool {
        self.remove(usize::MAX)
    }

    /// Adds marks of our own, as far as the client's leave room.
    pub fn fill(&mut self) {
        let is_long = |mark: &Value| CacheMarks::of(mark) == CacheMarks::Long;
        if self.automatic.is_some_and(is_long) {
            return;
        }
        // A mark may not come before one that lasts longer.
        let last_long = self.places.iter().rposition(|place| place.as_ref().is_some_and(is_long));
        for &index in self.useful.iter().filter(|index| Some(**index) > last_long) {
            if self.count() < MAX_MARKS {
                self.places[index].get_or_insert_with(|| json!({"type": "ephemeral"}));
            }
        }
    }

    fn count(&self) -> usize {
        self.places.iter().filter(|place| place.is_some()).count()
            + usize::from(self.automatic.is_some())
    }

    fn remove(&mut self, most: usize) -> bool {
        self.places.iter_mut().filter_map(|place| place.take()).take(most).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the marks of a system prompt and five turns after trimming and filling, as `5` for
    /// five minutes, `h` for an hour and `.` for none.
    fn marked(given: &str, automatic: Option<Value>) -> String {
        let mut blocks = given.chars().map(|mark| Block {
            cache_control: (mark != '.')
                .then(|| json!({"ttl": if mark == 'h' { "1h" } else { "5m" }})),
            ..Block::text("text")
        });
        let mut system: Vec<_> = blocks.next().into_iter().collect();
        let roles = [TurnRole::User, TurnRole::Assistant].into_iter().cycle();
        let mut turns: Vec<_> =
            roles.zip(blocks).map(|(role, block)| Turn { role, content: vec![block] }).collect();
        let mut marks = Marks::of(&mut [], &mut system, &mut turns, automatic.as_ref());
        marks.trim();
        marks.fill();
        let letter = |place: &&mut Option<Value>| match &**place {
            Some(mark) if mark["ttl"] == "1h" => 'h',
            Some(_) => '5',
            None => '.',
        };
        marks.places.iter().map(letter).collect()
    }

    #[test]
    fn the_clients_marks_come_first_and_there_are_never_more_than_four() {
        assert_eq!(marked("......", None), "5...55");
        assert_eq!(marked("..", None), "5.");
        assert_eq!(marked(".555..", None), ".555.5");
        assert_eq!(marked("555555", None), "..5555");
        assert_eq!(marked("..h...", None), "..h.55");
        assert_eq!(marked(".55...", Some(json!({}))), "555...");
        assert_eq!(marked("......", Some(json!({"ttl": "1h"}))), "......");
    }
}
