"""Each phase of training: its loss, optimiser, plan and first weights."""
