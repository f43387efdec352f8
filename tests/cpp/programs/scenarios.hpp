// The scenarios that have a file of their own.
#pragma once

void twin();
