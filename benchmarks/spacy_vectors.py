"""Write the word vectors of a spaCy model in word2vec's binary format, for --word_vectors. Requires spaCy.

python benchmarks/spacy_vectors.py zh_core_web_md-3.8.0/ zh_core_web_md.bin
"""

import sys
from pathlib import Path

from spacy.vocab import Vocab


def main(model_directory, output_path):
    vocab = Vocab().from_disk(Path(model_directory, "vocab"))
    rows = {vocab.strings[key]: row for key, row in vocab.vectors.key2row.items()}
    rows = {word: row for word, row in rows.items() if word.split() == [word]}
    with Path(output_path).open("wb") as file:
        file.write(f"{len(rows)} {vocab.vectors.shape[1]}\n".encode())
        for word, row in rows.items():
            file.write(word.encode() + b" " + vocab.vectors.data[row].astype("<f4").tobytes() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
