ewc: ${method.ewc}
