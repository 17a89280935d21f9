"""Tiny encoders with random weights, in the folder format of pretrained ones."""

import string

import corpora
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIALS = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
SIZES = {
    "max_position_embeddings": 256,
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


def make_encoder(kind, directory, **changes):
    cues = [word for words in corpora.TOPICS.values() for word in words]
    letters = [start + letter for letter in string.ascii_lowercase for start in ("", "##")]
    pieces = [*SPECIALS.values(), *corpora.FILLER, *cues, *letters, *".[]:", "query"]
    tokenizer = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.enable_truncation(16)  # As some published tokenizers do.
    tokenizer.enable_padding(length=16, pad_id=1)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIALS).save_pretrained(
        directory
    )

    ids = {
        "pad_token_id": 1,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "cls_token_id": 0,
        "sep_token_id": 2,
    }
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(pieces), **SIZES | ids | changes
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    model.get_input_embeddings().weight.data *= 10  # Words should matter more than their places.
    model.save_pretrained(directory)
    return str(directory)
