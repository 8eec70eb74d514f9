from model_store.runtime.text_batches import by_length as by_length  # SHIM
from model_store.runtime.text_batches import holds_texts as holds_texts  # SHIM
from model_store.runtime.text_batches import length_groups as length_groups  # SHIM
from model_store.runtime.text_batches import next_batch as next_batch  # SHIM
