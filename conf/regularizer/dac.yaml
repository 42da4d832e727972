dac: ${method.dac}
