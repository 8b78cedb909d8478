//! The names of ghostswarm's own HTTP headers.

/// The header that names a request's run.
pub const RUN_HEADER: &str = "x-ghost-run";

/// The headers that name the end user, in order of precedence.
pub const USER_HEADERS: [&str; 2] = ["x-ghost-user", WEBUI_USER_HEADER];

/// The headers in which Open WebUI says who is signed in, and whether they are an `admin` there.
pub const WEBUI_USER_HEADER: &str = "x-openwebui-user-id";
pub const WEBUI_ROLE_HEADER: &str = "x-openwebui-user-role";

/// A request with this header set to `true` is treated as if its key stood for one person.
pub const PERSONAL_HEADER: &str = "x-ghost-personal";

/// A client that shows a run's artifacts by itself sets this header to `false`, and gets no links
/// in its replies.
pub const LINKS_HEADER: &str = "x-ghost-links";

/// A client with tools of its own sets this header to `true` to get the server's tools for files
/// and code as well.
pub const FILE_TOOLS_HEADER: &str = "x-ghost-file-tools";
