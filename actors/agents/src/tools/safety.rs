//! The facts about a tool from which the rules that protect users are derived.

use serde_json::Value;

/// What a tool reads, opens and changes. The struct has no default, so that the author of a tool
/// must decide each field. `taint.rs` and the registry enforce the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Safety {
    pub text: TextSource,
    pub opens: OpensUrls,
    pub user_data: UserData,
    pub lasting_change: LastingChange,
}

/// Where the text that a tool handles comes from. This decides whether a call taints the run, and
/// whether a tainted run may open the URLs in the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextSource {
    /// The result comes from the run, its children or this server. The call does not taint the run,
    /// and a tainted run may not open the URLs in the result, which its model may have written.
    Internal,
    /// The result, or even the error, quotes outside text such as a web page. The call taints the
    /// run, which may then open the URLs in the result.
    Outside,
    /// The result is what a model wrote after it read outside text. The call taints the run, which
    /// may not open the URLs in the result. Choose this if you are unsure.
    OutsideSummary,
    /// The result quotes memory, which holds nothing from a tainted run that a person has not
    /// approved. A tainted run may open the URLs in the result.
    Memory,
    /// The result quotes the workspace file that the argument `path` names. A tainted file taints
    /// the run. The URLs in a clean file that is older than the run's taint may be opened.
    File,
    /// The tool saves a new version of the file that the argument `path` names. That version keeps
    /// the rest of the text, so a tainted file taints the run.
    EditedFile,
}

impl TextSource {
    pub(crate) fn is_outside(self) -> bool {
        matches!(self, Self::Outside | Self::OutsideSummary)
    }

    /// Whether the result is text that no tainted model can have written.
    pub(super) fn is_verbatim(self) -> bool {
        matches!(self, Self::Outside | Self::Memory)
    }

    pub(super) fn is_file(self) -> bool {
        matches!(self, Self::File | Self::EditedFile)
    }
}

/// Which arguments a tool opens as URLs. A tainted run may open only URLs that it was given,
/// because a URL that its model wrote could carry the user's data out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpensUrls {
    Never,
    /// The tool opens the argument of this name.
    Argument(&'static str),
    /// The tool may open any argument that is a URL. It may also store its arguments and return
    /// them later, so the URLs that a tainted run passes to it never count as given.
    AnyArgument,
}

/// Which of its owner's stored data a tool reads or changes. An anonymous chat gets only tools with
/// `None`, because the others would reach the data of the API key's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserData {
    /// The tool uses nothing of its owner's but the run's workspace.
    None,
    /// The tool uses memory. A run without memory does not get it, and its calls are not themselves
    /// remembered.
    Memory,
    /// The tool uses other stored data, such as projects or schedules.
    Other,
}

/// Which calls of a tool change what later runs will believe or do, through memory, skills,
/// schedules or projects. In a tainted run, such a call needs a person's approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastingChange {
    Never,
    Always,
    /// Every call does, unless its argument `action` is `list`, `get`, `show` or `search`.
    UnlessActionReads,
    /// This is like `UnlessActionReads`, for a tool that only reads if `action` is left out.
    UnlessActionReadsOrIsAbsent,
}

impl LastingChange {
    pub(crate) fn applies_to(self, arguments: &Value) -> bool {
        let action = &arguments["action"];
        let only_reads = matches!(action.as_str(), Some("list" | "get" | "show" | "search"));
        match self {
            Self::Never => false,
            Self::Always => true,
            Self::UnlessActionReads => !only_reads,
            Self::UnlessActionReadsOrIsAbsent => !only_reads && !action.is_null(),
        }
    }
}
