"""SmolVLM (Marafioti et al., 2025): a vision tower, a connector and a Llama language model."""
