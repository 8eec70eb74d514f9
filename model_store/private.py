from model_store.files import PRIVATE_FILE as PRIVATE_FILE  # SHIM
from model_store.files import PRIVATE_FOLDER as PRIVATE_FOLDER  # SHIM
from model_store.files import close_to_others as close_to_others  # SHIM
from model_store.files import create_private as create_private  # SHIM
from model_store.files import draft_folder as draft_folder  # SHIM
from model_store.files import write_private as write_private  # SHIM
