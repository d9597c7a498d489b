//! What each format writes around a message, as llama.cpp b9222 has it.

use super::{ASSISTANT, FIRST_SYSTEM, Format, OTHERS, SYSTEM, USER};

#[rustfmt::skip]
pub(super) const FORMATS: &[Format] = &[
    Format::new("bailing", &[
        (USER, "<role>HUMAN</role>{content}"),
        (OTHERS, "<role>{role|upper}</role>{content}"),
    ]).reply("<role>ASSISTANT</role>"),
    Format::new("bailing-think", &[
        (USER, "<role>HUMAN</role>{content}"),
        (OTHERS, "<role>{role|upper}</role>{content}"),
    ]).reply("<role>ASSISTANT</role><think>"),
    Format::new("bailing2", &[
        (USER, "<role>HUMAN</role>{content}<|role_end|>"),
        (OTHERS, "<role>{role|upper}</role>{content}<|role_end|>"),
    ]).start("{'<role>SYSTEM</role>detailed thinking off<|role_end|>' if not has_system}")
    .reply("<role>ASSISTANT</role>"),
    Format::new("chatglm3", &[(OTHERS, "<|{role}|>\n {content}")]).start("[gMASK]sop").reply("<|assistant|>"),
    Format::new("chatglm4", &[(OTHERS, "<|{role}|>\n{content}")]).start("[gMASK]<sop>").reply("<|assistant|>\n"),
    Format::new("chatml", &[(OTHERS, "<|im_start|>{role}\n{content}<|im_end|>\n")]).reply("<|im_start|>assistant\n"),
    Format::new("command-r", &[
        (SYSTEM, "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>{trimmed}<|END_OF_TURN_TOKEN|>"),
        (USER, "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>{trimmed}<|END_OF_TURN_TOKEN|>"),
        (ASSISTANT, "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>{trimmed}<|END_OF_TURN_TOKEN|>"),
    ]).reply("<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"),
    Format::new("deepseek", &[
        (SYSTEM, "{content}"),
        (USER, "### Instruction:\n{content}\n"),
        (ASSISTANT, "### Response:\n{content}\n<|EOT|>\n"),
    ]).reply("### Response:\n"),
    Format::new("deepseek-ocr", &[(OTHERS, "{content}")]),
    Format::new("deepseek2", &[
        (SYSTEM, "{content}\n\n"),
        (USER, "User: {content}\n\n"),
        (ASSISTANT, "Assistant: {content}<｜end▁of▁sentence｜>"),
    ]).reply("Assistant:"),
    Format::new("deepseek3", &[
        (SYSTEM, "{content}\n\n"),
        (USER, "<｜User｜>{content}"),
        (ASSISTANT, "<｜Assistant｜>{content}<｜end▁of▁sentence｜>"),
    ]).reply("<｜Assistant｜>"),
    Format::new("exaone-moe", &[
        ("role in ['system', 'user', 'assistant', 'tool']", "<|{role}|>\n{trimmed}<|endofturn|>\n"),
    ]).reply("<|assistant|>\n"),
    Format::new("exaone3", &[
        (USER, "[|user|]{trimmed}\n"),
        ("role in ['system', 'assistant']", "[|{role}|]{trimmed}[|endofturn|]\n"),
    ]).reply("[|assistant|]"),
    Format::new("exaone4", &[
        (USER, "[|user|]{trimmed}\n"),
        ("role in ['system', 'assistant', 'tool']", "[|{role}|]{trimmed}[|endofturn|]\n"),
    ]).reply("[|assistant|]"),
    Format::new("falcon3", &[(OTHERS, "<|{role}|>\n{content}\n")]).reply("<|assistant|>\n"),
    Format::new("gigachat", &[
        (FIRST_SYSTEM, "{content}<|message_sep|>"),
        (USER, "user<|role_sep|>{content}<|message_sep|>available functions<|role_sep|>[]<|message_sep|>"),
        (ASSISTANT, "assistant<|role_sep|>{content}<|message_sep|>"),
    ]).start("<s>").reply("assistant<|role_sep|>"),
    Format::new("glmedge", &[(OTHERS, "<|{role}|>\n{content}")]).reply("<|assistant|>"),
    Format::new("gpt-oss", &[
        (ASSISTANT, "<|start|>assistant<|message|>{content}<|return|>"),
        (OTHERS, "<|start|>{role}<|message|>{content}<|end|>"),
    ]).reply("<|start|>assistant"),
    Format::new("granite", &[
        ("role == 'assistant_tool_call'", "<|start_of_role|>{role}<|end_of_role|><|tool_call|>{content}<|end_of_text|>\n"),
        (OTHERS, "<|start_of_role|>{role}<|end_of_role|>{content}<|end_of_text|>\n"),
    ]).reply("<|start_of_role|>assistant<|end_of_role|>"),
    Format::new("granite-4.0", &[
        ("role == 'assistant_tool_call'", "<|start_of_role|>assistant<|end_of_role|><|tool_call|>{content}<|end_of_text|>\n"),
        (OTHERS, "<|start_of_role|>{role}<|end_of_role|>{content}<|end_of_text|>\n"),
    ]).reply("<|start_of_role|>assistant<|end_of_role|>"),
    Format::new("grok-2", &[
        (SYSTEM, "System: {trimmed}<|separator|>\n\n"),
        (USER, "Human: {trimmed}<|separator|>\n\n"),
        (ASSISTANT, "Assistant: {content}<|separator|>\n\n"),
    ]).reply("Assistant:"),
    Format::new("hunyuan-dense", &[
        (FIRST_SYSTEM, "{content}<｜hy_place▁holder▁no▁3｜>"),
        (USER, "<｜hy_User｜>{content}<｜hy_Assistant｜>"),
        (ASSISTANT, "<｜hy_Assistant｜>{content}<｜hy_place▁holder▁no▁2｜>"),
    ]),
    Format::new("hunyuan-moe", &[
        (SYSTEM, "<|startoftext|>{content}<|extra_4|>"),
        (ASSISTANT, "{content}<|eos|>"),
        (OTHERS, "<|startoftext|>{content}<|extra_0|>"),
    ]),
    Format::new("hunyuan-ocr", &[
        (FIRST_SYSTEM, "{content}<｜hy_place▁holder▁no▁3｜>"),
        (USER, "{content}<｜hy_User｜>"),
        (ASSISTANT, "{content}<｜hy_Assistant｜>"),
    ]).start("<｜hy_begin▁of▁sentence｜>"),
    Format::new("kimi-k2", &[
        ("role in ['system', 'user', 'assistant']", "<|im_{role}|>{role}<|im_middle|>{content}<|im_end|>"),
        ("role == 'tool'", "<|im_system|>tool<|im_middle|>{content}<|im_end|>"),
        (OTHERS, "{content}<|im_end|>"),
    ]).reply("<|im_assistant|>assistant<|im_middle|>"),
    Format::new("llama2", &[
        (SYSTEM, "{'[INST] ' if after_reply}{content}\n"),
        (USER, "{'[INST] ' if after_reply}{content} [/INST]"),
        (OTHERS, "{'[INST] ' if after_reply}{content}</s>"),
    ]).start("[INST] "),
    Format::new("llama2-sys", &[
        (SYSTEM, "{'[INST] ' if after_reply}<<SYS>>\n{content}\n<</SYS>>\n\n"),
        (USER, "{'[INST] ' if after_reply}{content} [/INST]"),
        (OTHERS, "{'[INST] ' if after_reply}{content}</s>"),
    ]).start("[INST] "),
    Format::new("llama2-sys-bos", &[
        (SYSTEM, "{'<s>[INST] ' if after_reply}<<SYS>>\n{content}\n<</SYS>>\n\n"),
        (USER, "{'<s>[INST] ' if after_reply}{content} [/INST]"),
        (OTHERS, "{'<s>[INST] ' if after_reply}{content}</s>"),
    ]).start("[INST] "),
    Format::new("llama2-sys-strip", &[
        (SYSTEM, "{'[INST] ' if after_reply}<<SYS>>\n{trimmed}\n<</SYS>>\n\n"),
        (USER, "{'[INST] ' if after_reply}{trimmed} [/INST]"),
        (OTHERS, "{'[INST] ' if after_reply}{trimmed}</s>"),
    ]).start("[INST] "),
    Format::new("llama3", &[
        (OTHERS, "<|start_header_id|>{role}<|end_header_id|>\n\n{trimmed}<|eot_id|>"),
    ]).reply("<|start_header_id|>assistant<|end_header_id|>\n\n"),
    Format::new("llama4", &[
        (OTHERS, "<|header_start|>{role}<|header_end|>\n\n{trimmed}<|eot|>"),
    ]).reply("<|header_start|>assistant<|header_end|>\n\n"),
    Format::new("megrez", &[
        (OTHERS, "<|role_start|>{role}<|role_end|>{content}<|turn_end|>"),
    ]).reply("<|role_start|>assistant<|role_end|>"),
    Format::new("minicpm", &[(USER, "<用户>{trimmed}<AI>"), (OTHERS, "{trimmed}")]),
    Format::new("mistral-v1", &[
        (SYSTEM, "{' [INST] ' if loop.first or after_reply}{content}\n\n"),
        (USER, "{' [INST] ' if loop.first or after_reply}{content} [/INST]"),
        (OTHERS, "{' [INST] ' if loop.first or after_reply} {content}</s>"),
    ]),
    Format::new("mistral-v3", &[
        (SYSTEM, "{'[INST] ' if loop.first or after_reply}{content}\n\n"),
        (USER, "{'[INST] ' if loop.first or after_reply}{content}[/INST]"),
        (OTHERS, "{'[INST] ' if loop.first or after_reply} {trimmed}</s>"),
    ]),
    Format::new("mistral-v3-tekken", &[
        (SYSTEM, "{'[INST]' if loop.first or after_reply}{content}\n\n"),
        (USER, "{'[INST]' if loop.first or after_reply}{content}[/INST]"),
        (OTHERS, "{'[INST]' if loop.first or after_reply}{content}</s>"),
    ]),
    Format::new("mistral-v7", &[
        (SYSTEM, "[SYSTEM_PROMPT] {content}[/SYSTEM_PROMPT]"),
        (USER, "[INST] {content}[/INST]"),
        (OTHERS, " {content}</s>"),
    ]),
    Format::new("mistral-v7-tekken", &[
        (SYSTEM, "[SYSTEM_PROMPT]{content}[/SYSTEM_PROMPT]"),
        (USER, "[INST]{content}[/INST]"),
        (OTHERS, "{content}</s>"),
    ]),
    Format::new("monarch", &[(OTHERS, "{'<s>' if not loop.first}{role}\n{content}</s>\n")]).reply("<s>assistant\n"),
    Format::new("openchat", &[
        (SYSTEM, "{content}<|end_of_turn|>"),
        (OTHERS, "GPT4 Correct {role[:1]|upper}{role[1:]}: {content}<|end_of_turn|>"),
    ]).reply("GPT4 Correct Assistant:"),
    Format::new("pangu-embedded", &[
        (SYSTEM, "[unused9]系统：{content}[unused10]"),
        (USER, "[unused9]用户：{content}[unused10]"),
        (ASSISTANT, "[unused9]助手：{content}[unused10]"),
        ("role == 'tool'", "[unused9]工具：{content}[unused10]"),
        ("role == 'function'", "[unused9]方法：{content}[unused10]"),
    ]).start("{'[unused9]系统：[unused10]' if messages and not has_system}").reply("[unused9]助手："),
    Format::new("phi3", &[(OTHERS, "<|{role}|>\n{content}<|end|>\n")]).reply("<|assistant|>\n"),
    Format::new("phi4", &[
        (OTHERS, "<|im_start|>{role}<|im_sep|>{content}<|im_end|>"),
    ]).reply("<|im_start|>assistant<|im_sep|>"),
    Format::new("rwkv-world", &[
        (USER, "User: {trimmed}\n\n{'Assistant:' if loop.last}"),
        ("role in ['system', 'assistant']", "{role|capitalize}: {trimmed}\n\n"),
    ]),
    Format::new("seed_oss", &[
        (ASSISTANT, "<seed:bos>assistant\n{trimmed}<seed:eos>"),
        (OTHERS, "<seed:bos>{role}\n{content}<seed:eos>"),
    ]).reply("<seed:bos>assistant\n"),
    Format::new("smolvlm", &[
        (SYSTEM, "{content}\n\n"),
        (USER, "User: {content}<end_of_utterance>\n"),
        (OTHERS, "Assistant: {content}<end_of_utterance>\n"),
    ]).start("<|im_start|>").reply("Assistant:"),
    Format::new("solar-open", &[(OTHERS, "<|begin|>{role}<|content|>{content}<|end|>")]).reply("<|begin|>assistant"),
    Format::new("vicuna", &[
        (SYSTEM, "{content}\n\n"),
        (USER, "USER: {content}\n"),
        (ASSISTANT, "ASSISTANT: {content}</s>\n"),
    ]).reply("ASSISTANT:"),
    Format::new("vicuna-orca", &[
        (SYSTEM, "SYSTEM: {content}\n"),
        (USER, "USER: {content}\n"),
        (ASSISTANT, "ASSISTANT: {content}</s>\n"),
    ]).reply("ASSISTANT:"),
    Format::new("yandex", &[
        (USER, " Пользователь: {content}\n\n"),
        (ASSISTANT, " Ассистент: {content}\n\n"),
    ]).reply(" Ассистент:[SEP]"),
    Format::new("zephyr", &[(OTHERS, "<|{role}|>\n{content}<|endoftext|>\n")]).reply("<|assistant|>\n"),
];
