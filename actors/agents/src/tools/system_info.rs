//! The `system_info` tool, which tells the model the time and the server's load.

use std::thread;

use chrono::{Local, SecondsFormat};
use ghostswarm_protocol::ToolResult;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};

/// The current date and time, and the server's time zone and load.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SystemInfo {}

impl Typed for SystemInfo {
    const NAME: &str = "system_info";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    async fn run(self, _: &Context<'_>) -> Result<ToolResult, Failure> {
        let now = Local::now();
        let (time, cores) =
            (now.to_rfc3339_opts(SecondsFormat::Secs, false), thread::available_parallelism()?);
        let zone =
            TimeZone::system().iana_name().map_or_else(|| now.offset().to_string(), str::to_owned);
        let load = sysinfo::System::load_average().ok().map(|load| load.one);
        let shown_load = load.map_or("unknown".into(), |load| format!("{load:.2}"));
        let text = format!(
            "Time: {time} ({})\nZone: {zone}\nLoad: {shown_load} on {cores} cores",
            now.format("%A")
        );
        Ok(ToolResult::text(text).with("time", time).with("zone", zone).with("load", load))
    }
}
