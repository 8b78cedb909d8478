//! Has a vision model describe a chat's images, for a main model that accepts only text.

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

use crate::services::Services;

const DESCRIBE: &str = include_str!("../../../prompts/describe.md");
const VISION: Route<'_> = Route { pool: PoolName::Vision, node: None };
/// How much of an image's message the vision model is shown with the image.
const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_DESCRIPTION_TOKENS: Tokens = 2000;
const IMAGES_AT_ONCE: usize = 4;

/// One description for each image of a prompt, in order. It is empty if the model gets the images
/// themselves.
#[derive(Default)]
pub(super) struct ImageDescriptions(Vec<String>);

impl ImageDescriptions {
    pub async fn of(
        run: &Run,
        services: &Services,
        route: Route<'_>,
        prompt: &Prompt,
    ) -> Result<Self, RunError> {
        if !prompt.has_images() || !services.models.needs_descriptions(route) {
            return Ok(Self::default());
        }
        // If the route has no usable node, pool `vision` answers the turn itself and needs no
        // descriptions.
        if services.models.check(route, &Prompt::default(), run.needs_price()).is_err() {
            return Ok(Self::default());
        }
        let images = prompt.messages.iter().flat_map(|message| {
            let parts = if let Content::Parts(parts) = &message.content { &parts[..] } else { &[] };
            parts.iter().filter(|part| is_image(part)).map(move |image| (message, image))
        });
        let described = stream::iter(images.enumerate()).map(|(index, (message, image))| {
            let is_new = prompt.messages.last().is_some_and(|last| std::ptr::eq(last, message));
            describe(
                run,
                services,
                format!("image/{index}"),
                message,
                image,
                is_new && is_link(image),
            )
        });
        run.with_deadline(Box::pin(described.buffered(IMAGES_AT_ONCE).try_collect()))
            .await
            .map(Self)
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
    matches!(part, Part::Image { .. })
}

/// Whether the image is a link. What a link shows may have changed since it was last described.
fn is_link(part: &Part) -> bool {
    matches!(part, Part::Image { image } if !image.url().starts_with("data:"))
}

/// Describes one image. A client sends its images again in every turn, so the description is stored
/// in the same way as a summary.
async fn describe(
    run: &Run,
    Services { models, store, .. }: &Services,
    path: String,
    message: &Message,
    image: &Part,
    skip_cache: bool,
) -> Result<String, RunError> {
    let text = quoted("message", &abridged(&message.content.text(), MAX_MESSAGE_BYTES));
    let content = Content::Parts(vec![image.clone(), Part::Text { text }]);
    let prompt = Prompt::of(vec![
        Message::new(Role::System, DESCRIBE.trim_end()),
        Message { content, ..Message::new(Role::User, "") },
    ]);
    let hash = Chain::of(run.owner(), &prompt.messages).hash(1);
    if !skip_cache
        && let Some((_, kept)) = store.read(move |db| messages::latest_summary(db, &[hash])).await?
    {
        return Ok(kept);
    }
    let reply = models.complete_silently(run, &path, VISION, &prompt).await?;
    if reply.text.trim().is_empty() {
        let message = "the node of pool `vision` gave no description of an image";
        return Err(RunError::new(ErrorCode::NoAnswer, message));
    }
    let description = tokens::within(reply.text.trim(), MAX_DESCRIPTION_TOKENS);
    if run.is_stored() {
        let (run, kept) = (run.id().clone(), description.clone());
        store.queue(move |db| messages::keep_summary(db, &run, hash, &kept, Utc::now()));
    }
    Ok(description)
}
