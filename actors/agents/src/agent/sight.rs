//! Putting a chat's images into words, for a model that cannot see.

use chrono::Utc;
use futures_util::{StreamExt, TryStreamExt, stream};
use ghostswarm_protocol::{
    Content, ErrorCode, Message, Part, Prompt, Role, RunError, Tokens, abridged, quoted,
};
use ghostswarm_runs::{
    llm::{PoolName, Route, tokens},
    run::Run,
};
use ghostswarm_store::{messages, messages::Chain};

use super::pursuit::Services;

const DESCRIBE: &str = include_str!("../../../prompts/describe.md");
const VISION: Route<'_> = Route { pool: PoolName::Vision, node: None };
/// How much of its message an image is shown with.
const MOST_MESSAGE_BYTES: usize = 2000;
const LONGEST_DESCRIPTION: Tokens = 2000;
const IMAGES_AT_ONCE: usize = 4;

/// One for each image of a prompt, in order, or none if the model is to see them itself.
#[derive(Default)]
pub(super) struct Descriptions(Vec<String>);

impl Descriptions {
    pub async fn of(
        run: &Run,
        kit: &Services,
        route: Route<'_>,
        prompt: &Prompt,
    ) -> Result<Self, RunError> {
        if !prompt.has_images() || !kit.models.needs_descriptions(route) {
            return Ok(Self::default());
        }
        // If the route could not answer in the end, pool `vision` does, and nothing is paid in vain.
        if kit.models.check(route, &Prompt::default(), run.needs_price()).is_err() {
            return Ok(Self::default());
        }
        let images = prompt.messages.iter().flat_map(|message| {
            let parts = if let Content::Parts(parts) = &message.content { &parts[..] } else { &[] };
            parts.iter().filter(|part| is_image(part)).map(move |image| (message, image))
        });
        let described = stream::iter(images.enumerate()).map(|(index, (message, image))| {
            let is_new = prompt.messages.last().is_some_and(|last| std::ptr::eq(last, message));
            describe(run, kit, format!("image/{index}"), message, image, is_new && is_link(image))
        });
        run.in_time(Box::pin(described.buffered(IMAGES_AT_ONCE).try_collect())).await.map(Self)
    }

    pub fn replace_images(self, prompt: &mut Prompt) {
        let mut descriptions = self.0.into_iter();
        for Message { content, .. } in &mut prompt.messages {
            let Content::Parts(parts) = content else { continue };
            for (image, text) in
                parts.iter_mut().filter(|part| is_image(part)).zip(&mut descriptions)
            {
                *image =
                    Part::Text { text: quoted("image described_by=\"a vision model\"", &text) };
            }
            *content = Content::of_parts(std::mem::take(parts));
        }
    }
}

fn is_image(part: &Part) -> bool {
    matches!(part, Part::ImageUrl { .. })
}

/// What it shows may have changed since it was last sent.
fn is_link(part: &Part) -> bool {
    let Part::ImageUrl { image_url } = part else { return false };
    let url = image_url["url"].as_str().or(image_url.as_str());
    !url.is_some_and(|url| url.starts_with("data:"))
}

/// A client sends its images again in every turn, so a description is kept, as a summary is.
async fn describe(
    run: &Run,
    Services { models, store, .. }: &Services,
    path: String,
    message: &Message,
    image: &Part,
    afresh: bool,
) -> Result<String, RunError> {
    let text = quoted("message", &abridged(&message.content.text(), MOST_MESSAGE_BYTES));
    let content = Content::Parts(vec![image.clone(), Part::Text { text }]);
    let prompt = Prompt::of(vec![
        Message::new(Role::System, DESCRIBE.trim_end()),
        Message { content, ..Message::new(Role::User, "") },
    ]);
    let hash = Chain::of(run.owner(), &prompt.messages).hash(1);
    if !afresh
        && let Some((_, kept)) = store.read(move |db| messages::latest_summary(db, &[hash])).await?
    {
        return Ok(kept);
    }
    let reply = models.complete_aside(run, &path, VISION, &prompt).await?;
    if reply.text.trim().is_empty() {
        let message = "the node of pool `vision` gave no description of an image";
        return Err(RunError::new(ErrorCode::NoAnswer, message));
    }
    let description = tokens::within(reply.text.trim(), LONGEST_DESCRIPTION);
    if run.is_stored() {
        let (run, kept) = (run.id().clone(), description.clone());
        store.queue(move |db| messages::keep_summary(db, &run, hash, &kept, Utc::now()));
    }
    Ok(description)
}
