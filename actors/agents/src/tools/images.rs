//! `analyze_image` and `generate_image`.

use base64::{Engine, prelude::BASE64_STANDARD};
use ghostswarm_protocol::{
    Content, Image, ImageParams, Message, Modality, Part, Picture, Prompt, Role, ToolResult,
};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    sandbox::Workspace,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};
use crate::services::Services;

const FOLDER: &str = "images";
const WORDS_IN_A_NAME: usize = 5;

/// Look at a picture in the workspace, and answer a question about it.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AnalyzeImage {
    path: String,
    #[serde(alias = "prompt")]
    question: Option<String>,
}

impl Typed for AnalyzeImage {
    const NAME: &str = "analyze_image";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        let why = "no node can see; add a node with `pool = \"vision\"` to the config";
        (!services.models.can_see()).then(|| why.into())
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let Context { run, path, workspace, services, .. } = context;
        let (file, size) = workspace.open(&self.path).await?;
        if size > Picture::MAX_BYTES as u64 {
            return Err(Failure(format!(
                "the file has {size} bytes, and a picture may have {}; make it smaller with code",
                Picture::MAX_BYTES
            )));
        }
        let url = spawn_blocking(move || data_url(file)).await??;
        let question = self.question.filter(|question| !question.trim().is_empty());
        let text =
            question.unwrap_or_else(|| include_str!("../../../prompts/look.md").trim().into());
        let image = Part::Image { image: Image::at(url) };
        let content = Content::Parts(vec![image, Part::Text { text }]);
        let prompt = Prompt::of(vec![Message { content, ..Message::new(Role::User, "") }]);
        let (path, route) = (format!("{path}/look"), Route { pool: PoolName::Vision, node: None });
        Ok(ToolResult::text(
            services
                .models
                .with_model_index(None)
                .complete_silently(run, &path, route, &prompt)
                .await?
                .text,
        ))
    }
}

fn data_url(mut file: impl std::io::Read) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let Picture { bytes, format, .. } = Picture::of(bytes)
        .ok_or_else(|| Failure("the file is not a PNG, JPEG, GIF or WebP picture".into()))?;
    let mut url = format!("data:image/{format};base64,");
    BASE64_STANDARD.encode_string(bytes, &mut url);
    Ok(url)
}

/// Draw a picture from a description. It is saved in the workspace and shown to the user.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GenerateImage {
    prompt: String,
    /// Where to save it
    path: Option<String>,
    /// Such as 1024x1024
    size: Option<String>,
}

impl Typed for GenerateImage {
    const NAME: &str = "generate_image";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        services
            .models
            .check_modality(Modality::Image, None, false)
            .err()
            .map(|error| error.message)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let Context { run, workspace, services, .. } = context;
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let size = given(self.size).map(|size| ("size".to_owned(), size.into()));
        let params = ImageParams::new(self.prompt, 1, size.into_iter().collect())?;
        let stem = match given(self.path) {
            Some(path) => Workspace::normal_path(&path)?,
            None => picture_stem(&params.prompt),
        };
        // Check for room before the picture is paid for.
        workspace.check_space(&stem).await?;
        let picture = services
            .models
            .with_model_index(None)
            .generate_images(run, None, &params)
            .await?
            .swap_remove(0);
        let path = match std::path::Path::new(&stem).extension() {
            Some(_) => stem,
            None => format!("{stem}.{}", picture.format),
        };
        workspace.write(&path, picture.bytes).await?;
        let drawn = picture.revised_prompt.map(|prompt| format!(" It was drawn as: {prompt}"));
        let text = format!("Saved the picture as {path}.{}", drawn.unwrap_or_default());
        Ok(ToolResult { changed: vec![path.clone()], ..ToolResult::text(text) }.with("path", path))
    }
}

/// Returns a new path for a picture, without an extension, made of the prompt's first words.
pub(crate) fn picture_stem(prompt: &str) -> String {
    let words = prompt.split(|character: char| !character.is_ascii_alphanumeric());
    let words = words.filter(|word| (1..=20).contains(&word.len())).take(WORDS_IN_A_NAME);
    let name: String = words.map(|word| word.to_lowercase() + "-").collect();
    format!("{FOLDER}/{name}{:08x}", fastrand::u32(..))
}
