from tests.pretrained.smolvlm.fixtures import tiny_smolvlm

__all__ = ["tiny_smolvlm"]
