"""Fine-tunes a language model with the Trainer of transformers, and generates text before and after."""

import transformers

NAME = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(NAME, n_layer=1)
prompt = tokenizer("A flight recorder keeps", return_tensors="pt")
model.generate(**prompt, min_new_tokens=3, max_new_tokens=3)

sample = {"input_ids": prompt.input_ids[0], "labels": prompt.input_ids[0]}
arguments = transformers.TrainingArguments(
    "output",
    num_train_epochs=2,
    per_device_train_batch_size=1,
    gradient_accumulation_steps=2,
    optim="sgd",
    save_strategy="no",
    eval_strategy="epoch",
    report_to="none",
    use_cpu=True,
)
trainer = transformers.Trainer(model, arguments, train_dataset=[sample] * 4, eval_dataset=[sample])
trainer.train()
model.eval().generate(**prompt, min_new_tokens=5, max_new_tokens=5)
print(trainer.state.global_step)
