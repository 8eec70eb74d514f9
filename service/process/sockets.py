from service.process.supervisor import listen as listen  # SHIM
