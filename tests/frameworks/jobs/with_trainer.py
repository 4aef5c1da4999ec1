"""A small Llama under Hugging Face's Trainer. Argument: ddp or fsdp2."""

import sys

from bugs import planted
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

import torch


class StopEarly(TrainerCallback):
    def on_step_end(self, arguments, state, control, **others):
        if planted("stop_alone") and (state.global_step, arguments.process_index) == (7, 1):
            control.should_training_stop = True


set_seed(1)
shape = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=32, num_hidden_layers=2, **shape))
# Each text counts upwards, which is quickly learnt.
texts = [(torch.arange(8) + start) % 32 for start in range(96)]
examples = [{"input_ids": text, "labels": text} for text in texts]

sharding = {"fsdp": True, "fsdp_config": {"version": 2}} if sys.argv[1] == "fsdp2" else {}
arguments = TrainingArguments(
    "output",
    max_steps=12,
    learning_rate=0.02,
    per_device_train_batch_size=4,
    eval_strategy="steps",
    eval_steps=4,
    save_steps=6,
    logging_steps=3,
    report_to="none",
    disable_tqdm=True,
    **sharding,
)
trainer = Trainer(model, arguments, train_dataset=examples, eval_dataset=examples[:16])
trainer.add_callback(StopEarly)
trainer.train()  # line: train

if planted("evaluate_on_rank_0") and trainer.is_world_process_zero():
    trainer.evaluate()  # line: evaluate_on_rank_0
if planted("save_on_rank_0") and trainer.is_world_process_zero():
    trainer.save_model("output/best")  # line: save_on_rank_0
if planted("generate_unsynced"):
    length = 2 if arguments.process_index == 1 else 4
    prompt = texts[0][None].to(arguments.device)
    model.generate(prompt, min_new_tokens=length, max_new_tokens=length, synced_gpus=False)
trainer.accelerator.wait_for_everyone()  # line: wait
trainer.save_model("output/final")

losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
print(f"loss went from {losses[0]} to {trainer.evaluate()['eval_loss']}")
