lamaml: ${method.lamaml}
