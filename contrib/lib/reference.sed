# Makes the plain comment that opens a header its documentation. The line that this adds takes the
# place of the pragma, so that later lines keep their numbers.
1,/^[^/]/ s|^// |/// |
1 s|^/// |/// @file\n/// |
/^#pragma once$/ d
