//! The marks that open models write around their thinking, their answers and their tool calls.
//!
//! They reach us when a server has no parser for its model. To support another family, add its
//! rows here. No mark of one table may be the start of another.

/// Every mark that can stand in mid-reply starts with one of these, or with a letter.
pub(super) const MARK_STARTS: [char; 3] = ['<', '[', '◁'];

#[derive(Debug, PartialEq)]
pub(super) struct Marks {
    pub open: &'static str,
    pub close: &'static str,
    /// Whether the marks are ordinary words, and not a model's special tokens. Those count only at
    /// the start of a reply or of its answer, and not if the prompt asks for them.
    pub are_words: bool,
    /// Whether a chat template may write the opening mark, so that the reply has only the other.
    pub may_omit_open: bool,
}

const fn tokens(open: &'static str, close: &'static str) -> Marks {
    Marks { open, close, are_words: false, may_omit_open: true }
}

const fn paired_tokens(open: &'static str, close: &'static str) -> Marks {
    Marks { may_omit_open: false, ..tokens(open, close) }
}

const fn words(open: &'static str, close: &'static str) -> Marks {
    Marks { are_words: true, ..paired_tokens(open, close) }
}

pub(super) static THOUGHTS: &[Marks] = &[
    tokens("<think>", "</think>"), // Qwen, DeepSeek, GLM, Kimi K2, MiniMax M2, Olmo, Granite 3.3
    tokens("<seed:think>", "</seed:think>"),
    tokens("<mm:think>", "</mm:think>"), // MiniMax M3
    tokens("<longcat_think>", "</longcat_think>"),
    tokens("[THINK]", "[/THINK]"),                           // Mistral
    tokens("◁think▷", "◁/think▷"),                           // Kimi VL
    tokens("<|open|>think<|sep|>", "<|close|>think<|sep|>"), // Kimi K3
    tokens("<|START_THINKING|>", "<|END_THINKING|>"),        // Cohere
    tokens("<|channel>thought", "<channel|>"),               // Gemma 4
    tokens("<|inner_prefix|>", "<|inner_suffix|>"),          // Apertus
    tokens("<|begin_of_thought|>", "<|end_of_thought|>"),    // OpenThinker
    paired_tokens("<|channel|>analysis<|message|>", "<|end|>"), // gpt-oss
    paired_tokens("<|start|>assistant<|channel|>analysis<|message|>", "<|end|>"),
    Marks { may_omit_open: true, ..words("<thought>", "</thought>") }, // EXAONE, Gemma
    words("<thinking>", "</thinking>"),                                // Nova
    words("<reasoning>", "</reasoning>"),                              // gpt-oss on Bedrock
    words("Here is my thought process:", "Here is my response:"),      // Granite 3.2
];

/// The marks around an answer, which are dropped.
pub(super) static ANSWERS: &[Marks] = &[
    tokens("<|START_RESPONSE|>", "<|END_RESPONSE|>"), // Cohere
    tokens("<|START_TEXT|>", "<|END_TEXT|>"),
    tokens("<|channel|>final<|message|>", "<|return|>"), // gpt-oss
    tokens("<|start|>assistant<|channel|>final<|message|>", "<|return|>"),
    tokens("<|channel|>commentary<|message|>", "<|end|>"),
    tokens("<|start|>assistant<|channel|>commentary<|message|>", "<|end|>"),
    tokens("<|open|>response<|sep|>", "<|close|>response<|sep|>"), // Kimi K3
    tokens("<|begin_of_solution|>", "<|end_of_solution|>"),        // OpenThinker
    tokens("<|begin_of_box|>", "<|end_of_box|>"),                  // GLM V
    words("<response>", "</response>"),                            // Granite 3.3, ERNIE
    words("<answer>", "</answer>"),                                // Hunyuan
];

/// The marks around one or more tool calls.
#[derive(Debug, PartialEq)]
pub(super) struct CallMarks {
    pub open: &'static str,
    pub close: &'static str,
    /// Whether the call ends with its arguments, because models leave out the closing mark.
    pub ends_with_arguments: bool,
}

const fn closed(open: &'static str, close: &'static str) -> CallMarks {
    CallMarks { open, close, ends_with_arguments: false }
}

const fn open_ended(open: &'static str, close: &'static str) -> CallMarks {
    CallMarks { open, close, ends_with_arguments: true }
}

pub(super) static CALLS: &[CallMarks] = &[
    closed("<tool_call>", "</tool_call>"), // Qwen, Hermes, GLM, Granite 4
    closed("<tool_calls>", "</tool_calls>"), // Hunyuan, Jamba, MiniMax M1
    closed("<function=", "</function>"),   // Llama 3, and Qwen without its outer marks
    closed("<function_calls>", "</function_calls>"), // Olmo
    closed("<seed:tool_call>", "</seed:tool_call>"),
    closed("<minimax:tool_call>", "</minimax:tool_call>"),
    closed("<longcat_tool_call>", "</longcat_tool_call>"),
    closed("<TOOLCALL>", "</TOOLCALL>"), // Nemotron
    closed("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"), // DeepSeek R1, V3 and V3.1
    closed("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"),
    closed("<｜DSML｜function_calls>", "</｜DSML｜function_calls>"), // DeepSeek V3.2
    closed("<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>"),         // DeepSeek V4
    closed("<｜DSML｜ calls>", "</｜DSML｜ calls>"),                 // DeepSeek V4.1
    closed("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"), // Kimi K2
    closed("<|tool_call_begin|>", "<|tool_call_end|>"),
    closed("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"), // Kimi K3
    closed("<|START_ACTION|>", "<|END_ACTION|>"),            // Cohere
    closed("<|tool_call>", "<tool_call|>"),                  // Gemma 4
    closed("<start_function_call>", "<end_function_call>"),  // FunctionGemma
    closed("<|python_start|>", "<|python_end|>"),            // Llama 4
    closed("<|tool_call_start|>", "<|tool_call_end|>"),      // LFM
    closed("<|tools_prefix|>", "<|tools_suffix|>"),          // Apertus
    closed("<|action_start|><|plugin|>", "<|action_end|>"),  // InternLM
    open_ended("[TOOL_CALLS]", "[/TOOL_CALLS]"),             // Mistral
    open_ended("<|python_tag|>", "<|eom_id|>"),              // Llama 3
    open_ended("<|tool_call|>", "<|/tool_call|>"),           // Granite 3, Phi
    open_ended("<function_call>", "</function_call>"),       // Granite 20B
    open_ended("<|channel|>commentary to=", "<|call|>"),     // gpt-oss
    open_ended("<|channel|>analysis to=", "<|call|>"),
    open_ended("<|start|>assistant to=", "<|call|>"),
    open_ended("<|start|>assistant<|channel|>commentary to=", "<|call|>"),
    open_ended("<|start|>assistant<|channel|>analysis to=", "<|call|>"),
];

/// What may stand before a tool's name, besides the marks of `CALLS`.
pub(super) const BEFORE_NAME: [&str; 7] =
    ["function<｜tool▁sep｜>", "functions.", "call:", "```json", "```", ";", ","];

/// What may stand between a tool's name and its arguments.
pub(super) const BEFORE_ARGUMENTS: [&str; 11] = [
    "<｜tool▁sep｜>",
    "<tool_sep>",
    "<|tool_call_argument_begin|>",
    "[ARGS]",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "commentary",
    "analysis",
    "```",
    "json",
];

/// A call's id follows one of these, between the tool's name and its arguments.
pub(super) const BEFORE_ID: [&str; 2] = [":", "[CALL_ID]"];

/// The starts of the tags whose first attribute names a tool.
pub(super) const FUNCTION_TAGS: [&str; 5] =
    ["<function", "<invoke", "<｜DSML｜invoke", "<｜DSML｜ invoke", "<|open|>call"];

/// The start of each tag whose first attribute names an argument, and the mark after its value.
pub(super) const PARAMETER_TAGS: [(&str, &str); 4] = [
    ("<parameter", "</parameter>"),
    ("<｜DSML｜parameter", "</｜DSML｜parameter>"),
    ("<｜DSML｜ parameter", "</｜DSML｜ parameter>"),
    ("<|open|>argument", "<|close|>argument<|sep|>"),
];

/// The marks around an argument's name, and those around its value.
pub(super) const KEY_VALUE_TAGS: [[(&str, &str); 2]; 2] = [
    [("<arg_key>", "</arg_key>"), ("<arg_value>", "</arg_value>")],
    [("<longcat_arg_key>", "</longcat_arg_key>"), ("<longcat_arg_value>", "</longcat_arg_value>")],
];

/// The marks at both ends of a string that has no escapes.
pub(super) const RAW_QUOTES: [&str; 2] = ["<|\"|>", "<escape>"];
