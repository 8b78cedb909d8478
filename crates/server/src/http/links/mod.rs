//! Links to the files that a run made. A link is signed and short-lived, and opens with no key.

mod link;
mod markdown;
mod reply;
mod route;

pub use self::{
    reply::ReplyLinks,
    route::{Api, routes},
};
