"""LoRA adapters: reading PEFT's folders, and holding and applying a stage's part of them."""
