//! Script tools: Python scripts that an owner or a model wrote, and that passed their own test.

mod code_shape;
mod create;
mod program;
mod script_tool;
mod validation;

pub(crate) use self::{
    code_shape::note_code, create::can_test_without_approval, validation::validate_script,
};
pub(super) use self::{code_shape::note_skill, create::CreateSkill, script_tool::load};
