from dgcn_jax.saved.model_folder import write_card as write_card
