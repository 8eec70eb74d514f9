from service.api.predict.payloads import single_input as single_input  # SHIM
